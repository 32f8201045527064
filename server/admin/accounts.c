#include "admin/admin.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "decide/balance.h"
#include "decide/cells.h"
#include "manage/audit.h"
#include "manage/change.h"
#include "manage/support.h"
#include "manage/transfer.h"
#include "manage/view.h"
#include "policy/rate_text.h"
#include "wire/field.h"

#define KEY_PREFIX "rk_"
#define SHOWN_KEY_BYTES 7

/* False if it failed the RPC. */
static bool begin(struct rpc *rpc, struct change *change)
{
    const struct service *service = rpc->engine->service;
    if (admin_fails_on_stall(rpc) ||
        admin_fails_on_disk(rpc, journal_writer_status(service->journal).error))
        return false;
    const char *problem = service->accounts->begin(service->accounts, &rpc->arena);
    if (problem)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s", problem);
    else
        change_begin(change, service->accounts->registry, &rpc->arena, admin_wall_ms(rpc));
    return !problem;
}

/* Writes what was staged. False if it failed the RPC. */
static bool end(struct rpc *rpc, struct change *change, enum change_result result)
{
    static const enum rpc_code codes[] = {
        [CHANGE_INVALID] = RPC_INVALID_ARGUMENT,
        [CHANGE_NOT_FOUND] = RPC_NOT_FOUND,
        [CHANGE_TAKEN] = RPC_ALREADY_EXISTS,
        [CHANGE_NOT_POSSIBLE] = RPC_FAILED_PRECONDITION,
        [CHANGE_NOT_PERMITTED] = RPC_PERMISSION_DENIED,
    };
    struct account_store *store = rpc->engine->service->accounts;
    if (!change->is_import)
        audit_change(change, rpc->actor.name);
    const char *problem = store->commit(store, change);
    bool is_stored = !problem && !change_has_problem(result);
    if (change_has_problem(result))
        rpc_fail(rpc, codes[result], "%s", change->problem);
    else if (problem)
        rpc_fail(rpc, RPC_UNAVAILABLE, "%s", problem);
    return is_stored;
}

static AccountView *view_of(struct rpc *rpc, ProtobufCBinaryData name)
{
    struct service *service = rpc->engine->service;
    pthread_mutex_lock(&service->accounts->registry->lock);
    AccountView *view =
        account_view(&rpc->arena, service->directory, directory_policy(service->directory),
                     rpc->method->account_kind, from_wire(name), admin_wall_ms(rpc));
    pthread_mutex_unlock(&service->accounts->registry->lock);
    return view;
}

static void reclaim_counters(struct rpc *rpc, struct text name)
{
    struct service *service = rpc->engine->service;
    struct label label = owner_label(service->store, rpc->method->account_kind, name);
    if (!service->store->methods->is_large_owner(service->store, &label))
        return;
    reclaimer_add_owner(&service->reclaimer, label.owner);
    sharers_forget(&service->sharers, label.owner);
}

static void write_account(struct rpc *rpc, const Account *account,
                          enum change_result (*stage)(struct change *, enum account_kind,
                                                      const Account *))
{
    struct change change;
    if (!begin(rpc, &change))
        return;
    struct layers before = directory_find(change.registry->directory, change.policy,
                                          rpc->method->account_kind, from_wire(account->name));
    enum change_result result = rpc->actor.role == ADMIN_ROLE_SUPPORT
                                    ? support_check(&change, rpc->method->account_kind, account)
                                    : CHANGE_STAGED;
    if (result == CHANGE_STAGED)
        result = stage(&change, rpc->method->account_kind, account);
    if (!end(rpc, &change, result))
        return;
    struct layers after = directory_find(change.registry->directory, change.policy,
                                         rpc->method->account_kind, from_wire(account->name));
    if (LAYER_WITH(before, billing_anchor_ms)->billing_anchor_ms !=
        LAYER_WITH(after, billing_anchor_ms)->billing_anchor_ms)
        admin_follow_anchor(rpc, rpc->method->account_kind, account->name);
    AccountView *view = view_of(rpc, account->name);
    view->dropped = result == CHANGE_DROPPED;
    view->late_fields = change.late_fields;
    view->n_late_fields = change.n_late_fields;
    view->created = view->account && !before.stored && !before.file;
    if (!view->dropped && !change.news_count)
        message_set_text(view, "unchanged", TEXT("true"));
    if (!view->account)
        reclaim_counters(rpc, from_wire(account->name));
    rpc_reply(rpc, view);
}

void admin_set_account(struct rpc *rpc)
{
    write_account(rpc, rpc->request, change_set_account);
}

void admin_delete_account(struct rpc *rpc)
{
    const Ration__V1__AccountName *request = rpc->request;
    Account named = RATION__V1__ACCOUNT__INIT;
    named.name = request->name;
    named.as_of = request->as_of;
    write_account(rpc, &named, change_delete_account);
}

void admin_get_account(struct rpc *rpc)
{
    const Ration__V1__AccountName *request = rpc->request;
    const AccountView *view = view_of(rpc, request->name);
    if (view->account)
        rpc_reply(rpc, view);
    else
        rpc_fail(rpc, RPC_NOT_FOUND, "there is no %s %s",
                 account_kind_names[rpc->method->account_kind],
                 quoted(&rpc->arena, from_wire(request->name)));
}

void admin_list_accounts(struct rpc *rpc)
{
    const Ration__V1__PageRequest *request = rpc->request;
    struct registry *registry = rpc->engine->service->accounts->registry;
    struct account_listing listing = {rpc->method->account_kind, from_wire(request->org),
                                      from_wire(request->page_token),
                                      admin_page_size(request->page_size), admin_wall_ms(rpc)};
    if (listing.org.size && listing.kind != ACCOUNT_HOLDER) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "org: only ListHolders takes this");
        return;
    }
    Ration__V1__AccountPage page = RATION__V1__ACCOUNT_PAGE__INIT;
    struct layers org = directory_find(registry->directory, directory_policy(registry->directory),
                                       ACCOUNT_ORG, listing.org);
    if (listing.org.size && !org.stored && !org.file) {
        rpc_fail(rpc, RPC_NOT_FOUND, "there is no org %s", quoted(&rpc->arena, listing.org));
        return;
    }
    accounts_list(&rpc->arena, registry, &listing, &page);
    rpc_reply(rpc, &page);
}

/* Returns the key as it is stored, or NULL if it failed the RPC. */
static Key *write_key(struct rpc *rpc,
                      enum change_result (*stage)(struct change *, const Key *, Key **))
{
    struct change change;
    Key *stored = NULL;
    if (!begin(rpc, &change) || !end(rpc, &change, stage(&change, rpc->request, &stored)))
        return NULL;
    if (change.has_created_holder)
        message_set_text(stored, "created_holder", TEXT("true"));
    if (!change.news_count)
        message_set_text(stored, "unchanged", TEXT("true"));
    return stored;
}

/* Sets the hash and the prefix of `key`. */
static Ration__V1__CreatedKey generate_key(struct arena *arena, Key *key)
{
    Ration__V1__CreatedKey created = RATION__V1__CREATED_KEY__INIT;
    created.api_key =
        to_wire(text_of(arena_printf(arena, KEY_PREFIX "%s", token_generate(arena).data)));
    unsigned char hash[KEY_HASH_BYTES];
    key_hash_compute(from_wire(created.api_key), hash);
    key->hash = to_wire(key_hash_format(arena, hash));
    key->prefix = (ProtobufCBinaryData){SHOWN_KEY_BYTES, created.api_key.data};
    return created;
}

void admin_rotate_key(struct rpc *rpc)
{
    const Ration__V1__KeyRotation *request = rpc->request;
    struct text grace = from_wire(request->grace);
    uint64_t grace_ms = 0;
    if (!text_is(grace, "0") && !text_is(grace, "0s") &&
        length_parse(&rpc->arena, grace, &grace_ms)) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT,
                 "grace: say how long the old key goes on working, such as 24h, or 0");
        return;
    }
    Key key = {.holder = request->holder, .id = request->id};
    Ration__V1__CreatedKey created = generate_key(&rpc->arena, &key);
    struct change change;
    if (begin(rpc, &change) &&
        end(rpc, &change, change_rotate_key(&change, &key, grace_ms, &created.key)))
        rpc_reply(rpc, &created);
}

void admin_list_keys(struct rpc *rpc)
{
    const Ration__V1__AccountName *request = rpc->request;
    const Account *holder = view_of(rpc, request->name)->account;
    if (!holder)
        rpc_fail(rpc, RPC_NOT_FOUND, "there is no holder %s",
                 quoted(&rpc->arena, from_wire(request->name)));
    else if (admin_add_last_uses(rpc, holder))
        rpc_reply(rpc, &(Ration__V1__KeyList){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(key_list)),
                                              holder->n_keys, holder->keys});
}

void admin_create_key(struct rpc *rpc)
{
    Key *key = rpc->request;
    if (key->hash.len) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "hash: CreateKey makes its own; RegisterKey takes one");
        return;
    }
    Ration__V1__CreatedKey created = generate_key(&rpc->arena, key);
    created.key = write_key(rpc, change_set_key);
    if (created.key)
        rpc_reply(rpc, &created);
}

void admin_register_key(struct rpc *rpc)
{
    const Key *key = write_key(rpc, change_set_key);
    if (key)
        rpc_reply(rpc, key);
}

void admin_revoke_key(struct rpc *rpc)
{
    const Key *key = write_key(rpc, change_revoke_key);
    if (key)
        rpc_reply(rpc, key);
}

void admin_grant(struct rpc *rpc)
{
    const Credit *request = rpc->request;
    struct change change;
    const struct limit *limit = NULL;
    if (!begin(rpc, &change) || !end(rpc, &change, change_grant(&change, request, &limit)))
        return;
    const struct balance_update *update =
        balance_update_start(&rpc->engine->decider, &rpc->arena, limit, request);
    store_flush(rpc->engine->decider.session);
    Ration__V1__Granted granted = {PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(granted)),
                                   update->balance, .repeated = !change.news_count};
    const struct directory *directory = rpc->engine->decider.directory;
    struct layers account = directory_find(
        directory, directory_policy(directory), request->org.len ? ACCOUNT_ORG : ACCOUNT_HOLDER,
        text_or(from_wire(request->org), from_wire(request->holder)));
    if (!account.stored && !account.file)
        SET_OPTIONAL(&granted, unknown_account, true);
    if (update->transaction.failure)
        rpc_fail(rpc, RPC_UNAVAILABLE, "it is granted, but the balance cannot be read: %s",
                 update->transaction.failure);
    else
        rpc_reply(rpc, &granted);
}

static void update_balances(struct rpc *rpc, const struct policy *policy, const Records *records)
{
    for (size_t i = 0; i < records->n_records; i++) {
        const Credit *credit = records->records[i]->grant;
        const struct limit *limit =
            credit ? policy_find_limit(policy, from_wire(credit->limit)) : NULL;
        if (limit && limit->algorithm == &prepaid)
            balance_update_start(&rpc->engine->decider, &rpc->arena, limit, credit);
    }
    store_flush(rpc->engine->decider.session);
}

void admin_import(struct rpc *rpc)
{
    const Records *request = rpc->request;
    if (request->n_records > MAX_PAGE_SIZE) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "records: send at most %d at a time", MAX_PAGE_SIZE);
        return;
    }
    struct change change;
    if (!begin(rpc, &change))
        return;
    Ration__V1__ImportResult reply = RATION__V1__IMPORT_RESULT__INIT;
    import_records(&change, request, &reply);
    audit_import(&change, rpc->actor.name, from_wire(request->import_id));
    if (!end(rpc, &change, CHANGE_STAGED))
        return;
    update_balances(rpc, change.policy, request);
    rpc_reply(rpc, &reply);
}

void admin_export(struct rpc *rpc)
{
    const Ration__V1__PageRequest *request = rpc->request;
    uint64_t position = 0;
    if (request->page_token.len && !text_to_number(from_wire(request->page_token), &position)) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "page_token: it is not one that Export gave");
        return;
    }
    Records records = RATION__V1__RECORDS__INIT;
    if (admin_fails_on_stall(rpc) ||
        admin_fails_on_disk(rpc,
                            export_page(rpc->engine->service->accounts->registry, &rpc->arena,
                                        &position, admin_page_size(request->page_size), &records)))
        return;
    if (position)
        records.next_page_token = to_wire(text_of(arena_printf(&rpc->arena, "%lu", position)));
    rpc_reply(rpc, &records);
}
