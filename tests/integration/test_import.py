"""Exports that reproduce a state, and imports of files as people save them."""

import json
import random
import re
import shutil

import pytest
from harness import key_hash

POLICY = "{limits: {api: 10/hour}, plans: {pro: {limits: {api: 20/hour}}}, orgs: {acme: {}}}"


def random_writes(server, chance, count):
    """Many are refused, which changes nothing."""
    for _ in range(count):
        holder, org, key = (f"{letter}{chance.randrange(4)}" for letter in "hok")
        fields = chance.choice(
            [{"plan": "pro"}, {"disabled": chance.random() < 0.5}, {"limits": {"api": {"rate": "3/hour"}}}]
            + [{"clear": [field]} for field in ("plan", "org", "limits", "disabled")]
        )
        timed = chance.choice([{}, {}, {"asOf": f"2026-05-01T09:00:{chance.randrange(60):02}Z"}])
        named = {"holder": holder, "id": key, "hash": key_hash(str(chance.randrange(30)))}
        method, request = chance.choice(
            [
                ("SetHolder", {"name": holder, **fields, **timed}),
                ("SetHolder", {"name": holder, "org": org, **timed}),
                ("SetOrg", {"name": org, **fields, **timed}),
                ("DeleteHolder", {"name": holder, **timed}),
                ("DeleteOrg", {"name": org, **timed}),
                ("RegisterKey", named | {"attributes": {key: "x"}}),
                ("RegisterKey", {"hash": named["hash"], "clear": ["attributes"], "disabled": True}),
                ("RevokeKey", {"holder": holder, "id": key}),
            ]
        )
        server.try_admin(method, **request)


def state_of(server):
    return sorted(server.cli("export").stdout.splitlines())


@pytest.mark.parametrize("seed", range(3))
def test_an_export_brings_any_older_copy_to_its_state(serve, seed):
    server, older, chance = serve(POLICY), serve(POLICY), random.Random(seed)
    for _ in range(12):
        random_writes(server, chance, 25)
        older.cli("import", input=server.cli("export").stdout)
        assert state_of(older) == state_of(server)


@pytest.mark.one_store
def test_the_documented_restore_undoes_no_later_change(serve, tmp_path):
    server = serve(POLICY)
    key = server.admin("CreateKey", holder="gone")["apiKey"]
    server.admin("SetHolder", name="left", org="acme")
    server.admin("SetHolder", name="plain", limits={"api": {"rate": "99/hour"}})
    server.cli("backup", tmp_path / "backup")
    server.admin("DeleteHolder", name="gone")
    server.admin("SetHolder", name="left", clear=["org"])
    server.admin("SetHolder", name="plain", clear=["limits.api"])
    exported = server.cli("export").stdout
    server.stop()
    shutil.copytree(tmp_path / "backup", server.data, dirs_exist_ok=True)
    assert server.start().consume(api_key=key)["status"] == 200
    server.cli("import", input=exported)
    assert (
        server.consume(api_key=key)["status"],
        server.consume(holder="left").get("org"),
        server.left("plain"),
    ) == (401, None, 10)


@pytest.mark.one_store
@pytest.mark.parametrize("between", [0, 2500], ids=["in one batch", "in two"])
@pytest.mark.parametrize(
    "wrong",
    [
        '{"holder":{"name":"a b","disabled":true,"plan":"por"}}',
        '{"holder":{"name":"a b","disabld":true}}',
        '{"holder":{"name":"a b","disabled":True}}',
        '{"org":{"name":"acme","disabled":"yes"}}\n{"holder":{"name":"a b","org":"acme"}}',
    ],
)
def test_a_key_is_skipped_with_its_holders_wrong_line(serve, wrong, between):
    server = serve(POLICY)
    keys = [{"key": {"holder": name, "hash": key_hash(name)}} for name in ("a b", "other")]
    lines = [wrong, *['{"holder":{"name":"filler"}}'] * between, *map(json.dumps, keys)]
    assert '"a b" was skipped' in server.cli("import", input="\n".join(lines), code=1).stderr
    assert [server.consume(api_key=key)["status"] for key in ("a b", "other")] == [401, 200]


TABLE = [
    ["holder", "org", "plan", "paid_until", "disabled", "limits.api"],
    ["zoë, jr", "acme", "pro", "2027-08-25 10:00:00+00", "f", ""],
    ["007", "", "", "2027-08-25", "TRUE", "3/hour"],
]
ACCOUNTS = [
    {
        "name": "007",
        "paidUntil": "2027-08-26T00:00:00Z",
        "disabled": True,
        "limits": {"api": {"rate": "3/hour", "burst": 0}},
    },
    {"name": "zoë, jr", "org": "acme", "plan": "pro", "paidUntil": "2027-08-25T10:00:00Z", "disabled": False},
]


def table(separator=",", end="\n", quotes=False):
    return "".join(
        separator.join(f'"{cell}"' if quotes or separator in cell else cell for cell in row) + end
        for row in TABLE
    )


FORMS = {
    "Postgres": table().encode(),
    "Excel, as CSV UTF-8": table(end="\r\n").encode("utf-8-sig"),
    "Excel in Europe": ("sep=;\r\n" + table(";", "\r\n")).encode(),
    "Excel, as Unicode Text": table("\t", "\r\n").encode("utf-16"),
    "Excel on a Mac": table(end="\r").encode().rstrip(),
    "PowerShell": table(end="\r\n", quotes=True).encode("utf-16"),
    "with a title and blank rows": ("Customers,,,\n,,,\n" + table(end=",,\n,,,\n")).encode(),
    "with typed headings": table().replace("holder", "Name").replace("paid_until", " Paid Until ").encode(),
    "with NULL, and short rows": table().replace(",,,", ",NULL,\\N,").replace("f,\n", "f\n").encode(),
}


@pytest.mark.one_store
@pytest.mark.parametrize("form", FORMS)
def test_a_csv_gives_the_same_accounts_however_it_was_saved(serve, tmp_path, form):
    server = serve(POLICY)
    (tmp_path / "in.csv").write_bytes(FORMS[form])
    assert server.cli("import", tmp_path / "in.csv").stdout.startswith("2 imported")
    assert server.admin("ListHolders")["accounts"] == ACCOUNTS


@pytest.mark.one_store
def test_a_csv_may_hold_orgs_or_keys(serve):
    server = serve(POLICY)
    server.cli("import", input="org,plan\none,pro")
    server.cli("import", "--orgs", input="name,plan\ntwo,pro")
    server.cli("import", input=f"holder,id,hash,disabled,attributes.a\nx,k,{key_hash('x')},1,b")
    server.cli("import", input=f"holder,org,hash\ny,two,{key_hash('y')}\nz,one,")
    assert (server.consume(api_key="x")["reason"], server.consume(api_key="y")["plan"], server.left("z")) == (
        "the key is disabled",
        "pro",
        20,
    )


@pytest.mark.one_store
def test_a_csv_that_is_ambiguous_names_the_cause_and_stores_nothing(serve, tmp_path):
    server = serve(POLICY)
    for content, cause in [
        (b"holder,disabld\na,true", ':1: the column "disabld" is no field'),
        (b"holder,plan,Plan\na,pro,pro", ":1: .* repeats"),
        (b"holder,plan,hash,disabled\na,pro,,true", ":1: .* the holder's or the key's"),
        (b"holder,paid_until\na,01/02/2027", ":2: paid_until: .* such as 2027-06-30"),
        (b"holder,paid_until\na,2027-08-25 10:00:00", ":2: .* needs its zone"),
        (b"holder,disabled\na,maybe", ":2: disabled: write true or false"),
        (b"holder,plan\na, jr,pro", ":2: column 3: it has no heading"),
        (b'holder,plan\n"a,pro\nb,pro', ":2: a quote is never closed"),
        ("holder\nzoë".encode("cp1252"), ":2: holder: .* save the file as CSV UTF-8"),
        (b"holder,plan\n(0 rows)", ":2: .* footer"),
        (b"a,pro\nb,pro", ":1: neither JSON nor a CSV header"),
        (b"PK\x03\x04", "workbook"),
    ]:
        (tmp_path / "in.csv").write_bytes(content)
        assert re.search(cause, server.cli("import", tmp_path / "in.csv", code=1).stderr), content
    assert server.cli("export").stdout == ""


@pytest.mark.one_store
def test_the_grants_of_one_import_cannot_add_up_past_the_bound(serve):
    server = serve("limits: {wallet: {algorithm: prepaid}}")
    grant = {"holder": "a", "limit": "wallet", "amount": 10**15 - 1}
    result = server.admin("Import", records=[{"grant": grant | {"id": f"{number}"}} for number in range(80)])
    assert (result["applied"], len(result["problems"])) == (72, 8)
