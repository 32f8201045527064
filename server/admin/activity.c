#include "admin/admin.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/cause.h"
#include "wire/field.h"

#define USUAL_TOP_COUNT 20
#define BIT(kind) (1U << (kind))

typedef Ration__V1__ActivityRequest Request;

struct row_list {
    struct arena *arena;
    const Request *request;
    Ration__V1__Activity reply;
    struct map members;
};

struct member {
    struct text holder;
    Ration__V1__Member sums;
    int64_t most_spent;
};

/* A caller's refusals in all, or by one cause. */
struct ranked {
    struct text key;
    ActivityRow *row;
    uint64_t refused;
    uint64_t refused_by_cause; /* of the row's cause */
};

struct ranking {
    struct arena *arena;
    struct map callers;
    struct map causes;
    struct buffer key;
    ActivityRow others;
};

static struct history_query query_of(const struct rpc *rpc, uint64_t usual_span_ms)
{
    const Request *request = rpc->request;
    uint64_t to_ms = request->to_ms ? request->to_ms : admin_wall_ms(rpc);
    return (struct history_query){.from_ms = request->from_ms ? request->from_ms
                                                              : to_ms - MIN(to_ms, usual_span_ms),
                                  .to_ms = to_ms};
}

static bool scans(struct rpc *rpc, const struct history_query *query)
{
    return !admin_fails_on_stall(rpc) &&
           !admin_fails_on_disk(rpc, activity_scan(rpc->engine->service->activity, query));
}

static ActivityRow *shown_row(struct arena *arena, const ActivityRow *row)
{
    ActivityRow *shown = message_clone(arena, row);
    shown->has_known_key_case = RATION__V1__ACTIVITY_ROW__HAS_KNOWN_KEY__NOT_SET;
    return shown;
}

static bool list_row(void *context, const ActivityRow *row)
{
    struct row_list *listing = context;
    Ration__V1__Activity *reply = &listing->reply;
    if (listing->request->key_id.len && !row->others &&
        !text_equal(from_wire(row->key_id), from_wire(listing->request->key_id)))
        return true;
    reply->truncated = reply->n_rows == MAX_ACTIVITY_ROWS;
    if (!reply->truncated)
        *ARENA_PUSH(listing->arena, reply->rows, reply->n_rows) = shown_row(listing->arena, row);
    return !reply->truncated;
}

static void add_spent(struct arena *arena, struct member *member, const ActivityRow *row)
{
    Ration__V1__Member *sums = &member->sums;
    size_t place = 0;
    while (place < sums->n_spent &&
           !text_equal(entry_key(sums->spent[place]), from_wire(row->cause)))
        place++;
    if (place == sums->n_spent) {
        MESSAGE_ADD(arena, sums, spent, DESCRIPTOR_OF(member__spent_entry));
        sums->spent[place]->key = to_wire(arena_copy(arena, from_wire(row->cause)));
    }
    sums->spent[place]->value += row->spent;
    member->most_spent = sums->spent[0]->value;
    for (size_t i = 1; i < sums->n_spent; i++)
        member->most_spent = MAX(member->most_spent, sums->spent[i]->value);
}

/* The sums go on past the last row that is listed. */
static bool list_members_row(void *context, const ActivityRow *row)
{
    struct row_list *listing = context;
    struct member *member =
        row->others ? NULL : map_find(&listing->members, from_wire(row->holder));
    if (!member && !row->others && listing->members.count < MAX_RANKED_ROWS) {
        member = ARENA_NEW(listing->arena, struct member, 1);
        member->holder = arena_copy(listing->arena, from_wire(row->holder));
        member->sums = (Ration__V1__Member){PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(member)),
                                            .holder = to_wire(member->holder)};
        map_put(&listing->members, member);
    }
    if (member) {
        member->sums.allowed += row->allowed;
        member->sums.refused += row->refused;
    }
    if (!row->has_spent_case)
        list_row(listing, row);
    else if (member)
        add_spent(listing->arena, member, row);
    return true;
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = *(const struct member *const *)left,
                        *b = *(const struct member *const *)right;
    if (a->most_spent != b->most_spent)
        return a->most_spent < b->most_spent ? 1 : -1;
    return a->sums.allowed != b->sums.allowed ? (a->sums.allowed < b->sums.allowed ? 1 : -1)
                                              : text_compare(a->holder, b->holder);
}

static const Ration__V1__Activity *with_members(struct row_list *listing)
{
    struct member **members =
        (struct member **)map_sorted(&listing->members, listing->arena, compare_members);
    for (size_t i = 0; i < MIN(listing->members.count, MAX_TOP_COUNT); i++)
        *ARENA_PUSH(listing->arena, listing->reply.members, listing->reply.n_members) =
            &members[i]->sums;
    return &listing->reply;
}

struct key_use {
    struct text id;
    uint64_t time_ms;
};

static bool note_key_use(void *uses, const ActivityRow *row)
{
    struct key_use *use = row->known_key ? map_find(uses, from_wire(row->key_id)) : NULL;
    if (use)
        use->time_ms = MAX(use->time_ms, row->at_ms + row->last_call_ms);
    return true;
}

bool admin_add_last_uses(struct rpc *rpc, const Account *holder)
{
    struct map by_id = {.arena = &rpc->arena};
    struct key_use *uses = ARENA_NEW(&rpc->arena, struct key_use, holder->n_keys);
    for (size_t i = 0; i < holder->n_keys; i++) {
        uses[i].id = from_wire(holder->keys[i]->id);
        map_put(&by_id, &uses[i]);
    }
    if (!scans(rpc, &(struct history_query){
                        0, admin_wall_ms(rpc), BIT(ROW_HOLDER_ALLOWED) | BIT(ROW_HOLDER_REFUSED),
                        from_wire(holder->name), .visit = note_key_use, .context = &by_id}))
        return false;
    for (size_t i = 0; i < holder->n_keys; i++) {
        Key *key = holder->keys[i];
        uint64_t time_ms = 0, created_ms = 0;
        if (admin_fails_on_disk(rpc, activity_read_last_use(rpc->engine->service->activity,
                                                            from_wire(holder->name), uses[i].id,
                                                            &time_ms)))
            return false;
        time_ms = MAX(time_ms, ((struct key_use *)map_find(&by_id, uses[i].id))->time_ms);
        /* An earlier use was that of another key with its id. */
        timestamp_parse(from_wire(key->created), &created_ms);
        if (time_ms && time_ms >= created_ms)
            key->last_used = to_wire(timestamp_format(&rpc->arena, time_ms));
    }
    return true;
}

/* As activity keeps it, whichever way it is written. */
static struct text counted_address(struct rpc *rpc, struct text given)
{
    struct address address;
    struct text rest = given;
    if (!address_parse(text_take_until(&rest, '/'), &address))
        return TEXT("");
    struct buffer out = {.arena = &rpc->arena};
    write_counted(&out, &address, directory_policy(rpc->engine->service->directory)->ipv6_prefix);
    return buffer_text(&out);
}

void admin_get_activity(struct rpc *rpc)
{
    const Request *request = rpc->request;
    struct row_list listing = {
        &rpc->arena, request, RATION__V1__ACTIVITY__INIT, {.arena = &rpc->arena}};
    struct history_query query =
        query_of(rpc, request->request_id.len ? MAX_ACTIVITY_DAYS * DAY_MS : HOUR_MS);
    query.visit = list_row;
    query.context = &listing;
    query.kinds = BIT(ROW_TOTAL);
    if (request->request_id.len) {
        query.name = from_wire(request->request_id);
        query.kinds = BIT(ROW_REFUSAL);
    } else if (request->holder.len) {
        query.name = from_wire(request->holder);
        query.kinds = BIT(ROW_HOLDER_ALLOWED) | BIT(ROW_HOLDER_REFUSED) | BIT(ROW_OTHERS);
    } else if (request->org.len) {
        query.name = from_wire(request->org);
        query.kinds = BIT(ROW_ORG_CALLS) | BIT(ROW_ORG_SPENT) | BIT(ROW_OTHERS);
        query.visit = list_members_row;
    } else if (request->ip.len) {
        query.name = counted_address(rpc, from_wire(request->ip));
        query.kinds = BIT(ROW_IP_ALLOWED) | BIT(ROW_IP_REFUSED) | BIT(ROW_IP_HOLDER_REFUSED) |
                      BIT(ROW_OTHERS);
    }
    if (request->key_id.len && !request->holder.len)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "key_id: give its holder too");
    else if (query.kinds != BIT(ROW_TOTAL) && !query.name.size)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "ip: %s is not an IP address",
                 quoted(&rpc->arena, from_wire(request->ip)));
    else if (scans(rpc, &query))
        rpc_reply(rpc, with_members(&listing));
}

static struct ranked *find_ranked(struct ranking *ranking, struct map *map)
{
    struct ranked *ranked = map_find(map, buffer_text(&ranking->key));
    if (!ranked && ranking->causes.count < MAX_RANKED_ROWS) {
        ranked = ARENA_NEW(ranking->arena, struct ranked, 1);
        ranked->key = arena_copy(ranking->arena, buffer_text(&ranking->key));
        map_put(map, ranked);
    }
    return ranked;
}

static bool rank_row(void *context, const ActivityRow *row)
{
    struct ranking *ranking = context;
    struct buffer *key = &ranking->key;
    key->size = 0;
    buffer_add(key, from_wire(row->holder));
    buffer_add_char(key, '\0');
    buffer_add(key, from_wire(row->ip));
    struct ranked *caller = row->others ? NULL : find_ranked(ranking, &ranking->callers);
    if (!caller) {
        ranking->others.allowed += row->allowed;
        ranking->others.refused += row->refused;
        return true;
    }
    caller->refused += row->refused;
    buffer_add_char(key, '\0');
    buffer_add(key, from_wire(row->cause));
    struct ranked *cause = find_ranked(ranking, &ranking->causes);
    uint64_t by_cause = cause ? cause->refused += row->refused : row->refused;
    if (by_cause > caller->refused_by_cause) {
        caller->refused_by_cause = by_cause;
        if (!caller->row || !text_equal(from_wire(caller->row->cause), from_wire(row->cause)))
            caller->row = shown_row(ranking->arena, row);
    }
    caller->row->at_ms = row->at_ms;
    return true;
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = *(const struct ranked *const *)left;
    const struct ranked *b = *(const struct ranked *const *)right;
    return a->refused != b->refused ? (a->refused < b->refused) - (a->refused > b->refused)
                                    : text_compare(a->key, b->key);
}

static bool add_allowed(void *sum, const ActivityRow *row)
{
    ((ActivityRow *)sum)->allowed += row->allowed;
    return true;
}

void admin_get_top(struct rpc *rpc)
{
    struct arena *arena = &rpc->arena;
    struct ranking ranking = {arena,
                              {.arena = arena},
                              {.arena = arena},
                              {.arena = arena},
                              RATION__V1__ACTIVITY_ROW__INIT};
    struct history_query query = query_of(rpc, HOUR_MS);
    query.kinds =
        BIT(ROW_HOLDER_REFUSED) | BIT(ROW_IP_REFUSED) | BIT(ROW_IP_LIMITED) | BIT(ROW_OTHERS);
    query.visit = rank_row;
    query.context = &ranking;
    if (!scans(rpc, &query))
        return;
    struct ranked **ranked = (struct ranked **)map_sorted(&ranking.callers, arena, compare_ranked);

    uint32_t count = ((const Request *)rpc->request)->count;
    Ration__V1__Top top = RATION__V1__TOP__INIT;
    for (size_t i = 0;
         i < MIN(ranking.callers.count, count ? MIN(count, MAX_TOP_COUNT) : USUAL_TOP_COUNT); i++) {
        ActivityRow *row = *ARENA_PUSH(arena, top.callers, top.n_callers) = ranked[i]->row;
        row->refused = ranked[i]->refused;
        row->key_id.len = 0;
        query.name = from_wire(row->holder.len ? row->holder : row->ip);
        query.kinds = BIT(row->holder.len ? ROW_HOLDER_ALLOWED : ROW_IP_ALLOWED);
        query.visit = add_allowed;
        query.context = row;
        query.skips_unsaved = true;
        if (!scans(rpc, &query))
            return;
    }
    ranking.others.others = ranking.others.allowed || ranking.others.refused;
    if (ranking.others.others)
        *ARENA_PUSH(arena, top.callers, top.n_callers) = &ranking.others;
    rpc_reply(rpc, &top);
}
