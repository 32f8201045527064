"""The dashboard, as support staff use it."""

import re
from urllib.parse import quote

import pytest
from browser import open_browser
from fleet import start_fleet
from harness import RELEASE, eventually, remaining, request
from test_reliability import HOUR, Clock
from valkey import Valkey

POLICY = """
limits:
  api: {rate: 3/hour}
  docs: {rate: 1/hour, per: [holder, path.id], routes: [GET /docs/:id]}
  logins: {rate: 1/hour, per: ip, routes: [POST /login], ban: [10m]}
  trial: {rate: 2/hour, shadow: true}
  streams: {concurrent: 2, routes: [POST /chat]}
  tokens: {rate: 100/month, per: org, unit: tokens, overage: wallet, record: true}
  wallet: {algorithm: prepaid, per: org, unit: tokens}
plans: {basic: {}, pro: {limits: {api: 50/hour}}}
default_plan: basic
subscription: {required: true}
orgs: {acme: {plan: pro, subscription: active}}
holders:
  alice: {subscription: active}
  bob: {org: acme}
  carol: {org: acme}
  gone: {subscription: canceled}
"""
HOSTILE = "<script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\"> #?/%"
LONG = "x" * 512


@pytest.fixture
def page(tmp_path):
    with open_browser(tmp_path) as page:
        yield page


def make_traffic(server):
    for number in range(5):
        server.consume(holder="alice", key_id="k1", ip="192.0.2.7", request_id=f"request-{number}")
    for name in HOSTILE, LONG:
        for _ in range(4):
            server.consume(holder=name, subscription="active")
    server.consume(holder="gone")
    for _ in range(2):
        server.consume(holder="bob", method="GET", path="/docs/7")
        server.consume(holder="bob", method="POST", path="/login", ip="198.51.100.1")
    server.consume(holder="bob", method="POST", path="/chat")
    server.consume(invalid_key=True)
    return server


def test_a_look_up_finds_what_there_is_and_nothing_else(serve, page):
    server = make_traffic(serve(POLICY))
    key = server.admin("CreateKey", holder="carol", id="ci")["apiKey"]
    page.open(server).shows("#top", "alice", HOSTILE, "the holder's subscription is not active")
    for text, words in {
        "192.0.2.7": ["2 calls from here were refused", "Holders that were refused here: alice"],
        "alise": ["Nothing found for alise"],
        "acme": ["A member of acme can call now"],
        "request-0": ["Nothing found for request-0"],
        "request-4": ["refused with 429", "the limit api", "alice"],
        "gone": ["gone cannot call now, because the holder's subscription is not active"],
        "alice": ["alice cannot call now: the limit api is used up until", "(in 60 min)"],
        HOSTILE: [f"{HOSTILE} cannot call now"],
        key: ["carol can call now."],
    }.items():
        page.enter("#query", text).shows(".lead", *words).settle()
        assert ("Nothing found" in words[0]) == (not page.text("#budgets, #calls"))
    assert key not in page.driver.current_url
    page.go("holder/alise").shows(".lead", "Nothing found")
    page.go("").element("#top a[href*=address]").click()
    page.shows("h1", "(no address)").shows("#history", "it had no valid key")
    assert (page.script("return document.images.length"), page.driver.title) == (0, "(no address) · ration")
    hosts = page.script(
        "return performance.getEntriesByType('resource').map(each => new URL(each.name).host)"
    )
    assert set(hosts) == {f"127.0.0.1:{server.admin_port}"}
    assert "unsafe" not in request(server.admin_port, "GET", "/").headers["Content-Security-Policy"]


def test_the_budget_that_refused_is_shown_with_who_spent_it(serve, page):
    server = make_traffic(serve(POLICY))
    page.open(server, place="holder/bob").shows(
        ".lead", "bob can call now, except where", "path.id 7", "banned by logins"
    )
    page.shows("#budgets", "holder bob, path.id 7", "ip 198.51.100.1").shows("#slots", "1 of 2")
    server.consume(holder="carol", cost={"tokens": 100})
    page.shows(".lead", "bob cannot call now: tokens and the balance wallet are both used up")
    assert re.search(r"carol\s+100", page.text("#spending"))
    page.go("org/acme").shows("#members", "bob", "carol").shows("#periods", "100", "paid from wallet")
    page.go("limit/trial").shows("#nearest", "would have refused", "alice", "100%")
    page.go("limit/api").shows("#nearest", "alice").shows("#top", "alice")
    assert "bob" not in page.text()
    page.go("try").enter("[name=holder]", "alice").shows(".lead", "refused with 429").shows(
        "#limits", "skipped"
    )


def test_each_action_is_confirmed_allowed_by_the_role_and_audited(serve, page, tmp_path):
    tokens = tmp_path / "admins"
    tokens.write_text("owner-token\nread-token read\nsupport-token support Sam\nbilling-token billing Kim\n")
    server = serve(POLICY, "--admin-token-file", tokens)
    (server.data / "admin.token").write_text("owner-token")
    make_traffic(server)

    def sign_in(token, place):
        page.enter("#sign-out", "").shows("#login", "Sign in").enter("#token", token).go(place)

    page.open(server, "read-token", "holder/bob").settle()
    assert not page.text("#page button")
    sign_in("support-token", "holder/bob")
    assert set(page.text("#page button").split("\n")) == {
        "Reset",
        "Lift ban",
        "Free slots",
        "Give an override",
    }
    page.enter('button[data-key="Reset api"]', "").enter("dialog [type=button]", "")
    assert server.left("bob") == 47
    assert page.act("Lift the ban of logins") == page.act("Reset docs") == "It is reset."
    page.shows(".lead", "bob can call now.").go("holder/alice")
    assert "rate" in page.act("Give an override that expires", rate="lots")
    assert "holds until" in page.act("Give an override that expires", rate="9/hour")
    page.shows(".lead", "alice can call now.").shows("#terms", "9/hour").shows("#events", "Sam")

    sign_in("billing-token", "holder/carol")
    assert page.act("Grant credit to wallet", amount="500") == "The balance is 500."
    assert page.act("Change the plan", plan="basic") == "The plan is now basic."
    key = page.act("Create a key", id="ci").split()[-1]
    assert remaining(server.consume(api_key=key)).items() >= {"api": 2, "wallet": 500}.items()
    assert page.act("Revoke the key ci") == "It is revoked."
    page.shows(".lead", "cannot call with a key")
    assert key not in page.driver.page_source
    assert server.consume(api_key=key)["status"] == 401
    events = [
        (each["actor"], each["type"]) for each in server.admin("ListEvents")["events"] if "actor" in each
    ]
    assert set(events) == {
        ("Sam", "budget.reset"),
        ("Sam", "account.changed"),
        *(("Kim", kind) for kind in ("credits.granted", "account.changed", "key.changed")),
    }
    page.go("events").shows("#events", "500 granted to wallet", "plan: basic")


@pytest.mark.one_store
@pytest.mark.one_store
def test_an_override_from_the_form_never_ends_an_overage(serve, page):
    server = serve(POLICY)
    limits = server.admin("SetOrg", name="acme", limits={"tokens": {"overage": "refuse"}})["account"][
        "limits"
    ]
    page.open(server, place="org/acme").settle()
    assert "has the overage refuse" in page.act(
        "Give an override that expires", limit="tokens", rate="900/month"
    )
    assert server.admin("GetOrg", name="acme")["account"]["limits"] == limits


def test_a_view_has_a_url_and_outlasts_refreshes_and_slow_answers(serve, page):
    server = make_traffic(serve(POLICY))
    page.open(server).settle().enter("#query", "alice").shows("h1", "alice").settle()
    assert page.driver.current_url.endswith("#/holder/alice")
    page.driver.refresh()
    page.shows(".lead", "alice cannot")
    page.driver.back()
    page.shows("h1", "Overview").settle()

    def after_refresh(script):
        before = page.text("#freshness")
        eventually(lambda: page.text("#freshness") != before)
        return page.script(script)

    page.script("document.querySelector('#top a[href$=gone]').focus()")
    for _ in range(20):
        server.consume(holder="gone")
    assert after_refresh("return document.activeElement.innerText") == "gone"
    page.go("holder/alice").script(
        "getSelection().selectAllChildren(document.querySelector('#history a[href*=request]'))"
    )
    selected = page.text("#history a[href*=request]")
    server.consume(holder="alice", key_id="other")
    assert after_refresh("return `${getSelection()}`") == selected

    page.driver.set_network_conditions(latency=200, throughput=1 << 30)
    page.enter("#query", "bob").enter("#query", "gone").shows(".lead", "gone cannot")
    page.script("location.hash = '#/holder/bob'; setTimeout(() => location.hash = '#/holder/alice', 300)")
    page.shows(".lead", "alice cannot").settle()
    assert "bob" not in after_refresh("return document.querySelector('main').innerText")


@pytest.mark.one_store
def test_it_says_when_the_token_is_wrong_or_the_server_is_silent(serve, page):
    server = serve(POLICY)
    token = (server.data / "admin.token").read_text().strip()
    page.open(server, f"“{token}”").shows("#login-error", "Wrong token: it has quotes")
    page.driver.refresh()
    page.enter("#token", "wrong").shows("#login-error", "Wrong token: the token is not")
    page.enter("#token", token).shows("#health", "Healthy")
    with server.paused():
        page.shows("#warning", "does not answer", "What you see is from")
        assert "Healthy" not in page.text("body")
    server.policy.write_text("limits: {<b>: 1/x}")
    page.shows("#health", "Needs attention").shows(".lead", "not in force", "policy.yaml:1:")
    assert not page.text("#warning")


@pytest.mark.one_store
def test_a_busy_week_is_all_there_with_its_outage(serve, page, tmp_path):
    clock = Clock(tmp_path)
    server = serve("limits: {api: {rate: 1/year}}", build=RELEASE, environment=clock.environment)
    for minute in range(1100):
        clock.shift(minute * 60)
        calls = [
            {"holder": "busy", "key_id": f"k{key}", "request_id": f"r{minute}-{key}"} for key in range(20)
        ]
        server.call("ConsumeBatch", calls=calls)
    server.stop()
    clock.shift(22 * HOUR)
    server.start()
    for _ in range(5):
        server.consume(holder="few")
    page.open(server, place="holder/busy?span=1d").shows(
        "#history", "1 allowed, 21,999 refused", "latest 50 rows"
    )
    titles = page.script(
        "return [...document.querySelectorAll('#history title')].map(each => each.textContent)"
    )
    assert "11 Jan 07:00: 0 allowed, 300 refused" in titles
    assert "11 Jan 09:00: this server was down, or idle before a crash" in titles
    assert titles[0] == "10 Jan 11:00: nothing is kept from this time"
    page.shows("#freshness", "Europe/Berlin").element("#history p a[href*=rows]").click()
    page.shows("#history", "latest 250 rows")
    page.enter("#query", "r90-3").shows(".lead", "refused with 429 on 10 Jan 14:4")
    assert "1 allowed, 4 refused" in page.go("holder/few?span=7d").text("#history")


@pytest.mark.one_store
def test_every_page_fits_a_phone_and_meets_wcag_in_light_and_dark(serve, page):
    server = make_traffic(serve(POLICY))
    server.consume(holder="carol", cost={"tokens": 10})
    server.admin("CreateKey", holder="bob", id="ci")
    page.open(server).settle()
    places = [
        "",
        "holder/bob",
        f"holder/{LONG}",
        f"holder/{quote(HOSTILE, safe='')}",
        "org/acme",
        "address/192.0.2.7",
        "request/request-4",
    ]
    for width, scheme in (390, "light"), (1280, "dark"):
        page.emulate(width, scheme)
        for place in [*places, "limits", "limit/trial", "events", "replicas", "try?holder=alice"]:
            page.go(place)
            assert page.violations() == [], place
            assert page.script("return document.documentElement.scrollWidth") <= width, place
            cut = "return [...document.querySelectorAll('.card')].filter(each => each.scrollWidth > each.clientWidth).length"
            assert page.script(cut) == 0, place
    page.go("holder/bob").enter('button[data-key="Give an override that expires"]', "")
    assert page.violations() == []


@pytest.mark.one_store
def test_a_degraded_fleet_gives_estimates_as_estimates(serve, page, stack, tmp_path):
    valkey = Valkey(stack, tmp_path).start()
    first, second, _ = start_fleet(serve, valkey, POLICY)
    make_traffic(second)
    page.open(first, place="replicas").shows(".lead", "3 replicas running")
    page.go("holder/alice").shows(".lead", "alice cannot call now").shows("#history", "2 refused")
    valkey.kill()
    page.shows("#health", "Needs attention").shows(".lead", "one replica's estimate")
    page.go("holder/carol").shows(".lead", "can probably call now").shows("#events", "may be missing")
    assert "Valkey" in page.act("Change the plan", plan="basic")
    page.go("replicas").shows(".lead", "Valkey")


@pytest.mark.one_store
def test_a_descriptor_is_not_taken_for_a_holder(serve, page, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/d.yaml").write_text(
        "{domain: d, descriptors: [{key: user, rate_limit: {unit: year}}]}"
    )
    server = serve(POLICY, "--ratelimit-config", tmp_path / "config")
    request(
        server.http,
        "POST",
        "/json",
        b'{"domain":"d","descriptors":[{"entries":[{"key":"user","value":"a"}]}]}',
    )
    page.open(server).shows("#top", "d: user=a", "d.user").element("#top a").click()
    page.shows(".lead", "This descriptor was last refused by the limit d.user").settle()
    assert not page.text("#budgets, #page button")
