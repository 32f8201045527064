#include "admin/admin.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/cause.h"

#define USUAL_TOP_COUNT 20
#define BIT(kind) (1U << (kind))

typedef Ration__V1__ActivityRequest Request;

struct row_list {
    struct arena *arena;
    const Request *request;
    Ration__V1__Activity reply;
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

static bool list_row(void *context, const ActivityRow *row)
{
    struct row_list *listing = context;
    Ration__V1__Activity *reply = &listing->reply;
    if (listing->request->key_id.len && !row->others &&
        !text_equal(from_wire(row->key_id), from_wire(listing->request->key_id)))
        return true;
    reply->truncated = reply->n_rows == MAX_ACTIVITY_ROWS;
    if (!reply->truncated)
        *ARENA_PUSH(listing->arena, reply->rows, reply->n_rows) =
            message_clone(listing->arena, row);
    return !reply->truncated;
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
    struct row_list listing = {&rpc->arena, request, RATION__V1__ACTIVITY__INIT};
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
    } else if (request->ip.len) {
        query.name = counted_address(rpc, from_wire(request->ip));
        query.kinds = BIT(ROW_IP_ALLOWED) | BIT(ROW_IP_REFUSED) | BIT(ROW_OTHERS);
    }
    if (request->key_id.len && !request->holder.len)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "key_id: give its holder too");
    else if (query.kinds != BIT(ROW_TOTAL) && !query.name.size)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "ip: %s is not an IP address",
                 quoted(&rpc->arena, from_wire(request->ip)));
    else if (scans(rpc, &query))
        rpc_reply(rpc, &listing.reply);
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
            caller->row = message_clone(ranking->arena, row);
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
    query.kinds = BIT(ROW_HOLDER_REFUSED) | BIT(ROW_IP_REFUSED) | BIT(ROW_OTHERS);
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
