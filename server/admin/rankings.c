/* Who was refused most, and who came nearest to a limit. */
#include "admin/activity.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"

#define USUAL_TOP_COUNT 20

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
    struct text limit; /* empty for all */
};

static struct ranked *find_ranked(struct ranking *ranking, struct map *map)
{
    struct ranked *ranked = map_find(map, buffer_text(&ranking->key));
    if (!ranked && MAX(ranking->causes.count, ranking->callers.count) < MAX_RANKED_ROWS) {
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
    if (ranking->limit.size && !text_equal(from_wire(row->cause), ranking->limit))
        return true;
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
            caller->row = activity_row_shown(ranking->arena, row);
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

static size_t count_wanted(const struct rpc *rpc)
{
    uint32_t count = ((const ActivityRequest *)rpc->request)->count;
    return count ? MIN(count, MAX_TOP_COUNT) : USUAL_TOP_COUNT;
}

static struct ranking ranking_of(struct rpc *rpc)
{
    struct arena *arena = &rpc->arena;
    return (struct ranking){arena,
                            {.arena = arena},
                            {.arena = arena},
                            {.arena = arena},
                            RATION__V1__ACTIVITY_ROW__INIT,
                            from_wire(((const ActivityRequest *)rpc->request)->limit)};
}

static void reply_top(struct rpc *rpc, Ration__V1__Top *top, ActivityRow *others)
{
    others->others = others->allowed || others->refused;
    if (others->others)
        *ARENA_PUSH(&rpc->arena, top->callers, top->n_callers) = others;
    rpc_reply(rpc, top);
}

static bool add_allowed(void *sum, const ActivityRow *row)
{
    ((ActivityRow *)sum)->allowed += row->allowed;
    return true;
}

void admin_get_top(struct rpc *rpc)
{
    struct arena *arena = &rpc->arena;
    struct ranking ranking = ranking_of(rpc);
    struct history_query query = activity_query_of(rpc, HOUR_MS);
    query.kinds =
        BIT(ROW_HOLDER_REFUSED) | BIT(ROW_IP_REFUSED) | BIT(ROW_IP_LIMITED) | BIT(ROW_OTHERS);
    query.visit = rank_row;
    query.context = &ranking;
    if (!admin_scan_activity(rpc, &query))
        return;
    struct ranked **ranked = (struct ranked **)map_sorted(&ranking.callers, arena, compare_ranked);

    Ration__V1__Top top = RATION__V1__TOP__INIT;
    for (size_t i = 0; i < MIN(ranking.callers.count, count_wanted(rpc)); i++) {
        ActivityRow *row = *ARENA_PUSH(arena, top.callers, top.n_callers) = ranked[i]->row;
        row->refused = ranked[i]->refused;
        row->key_id.len = 0;
        query.name = from_wire(row->holder.len ? row->holder : row->ip);
        query.kinds = BIT(row->holder.len ? ROW_HOLDER_ALLOWED : ROW_IP_ALLOWED);
        query.visit = add_allowed;
        query.context = row;
        query.skips_unsaved = true;
        if (!admin_scan_activity(rpc, &query))
            return;
    }
    reply_top(rpc, &top, &ranking.others);
}

static bool rank_near_row(void *context, const ActivityRow *row)
{
    struct ranking *ranking = context;
    struct buffer *key = &ranking->key;
    key->size = 0;
    buffer_add_sized(key, from_wire(row->holder));
    buffer_add_sized(key, from_wire(row->ip));
    buffer_add(key, from_wire(row->detail));
    struct ranked *caller = row->others ? NULL : find_ranked(ranking, &ranking->callers);
    if (caller && !caller->row) {
        caller->row = activity_row_shown(ranking->arena, row);
        return true;
    }
    ActivityRow *sum = caller ? caller->row : &ranking->others;
    sum->allowed += row->allowed;
    sum->refused += row->refused;
    if (row->used_percent >= sum->used_percent) {
        sum->used_percent = row->used_percent;
        sum->at_ms = row->at_ms;
    }
    return true;
}

static int compare_near(const void *left, const void *right)
{
    const struct ranked *a = *(const struct ranked *const *)left;
    const struct ranked *b = *(const struct ranked *const *)right;
    const uint64_t numbers[][2] = {{a->row->refused, b->row->refused},
                                   {a->row->used_percent, b->row->used_percent},
                                   {a->row->allowed, b->row->allowed}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i][0] != numbers[i][1])
            return numbers[i][0] < numbers[i][1] ? 1 : -1;
    return text_compare(a->key, b->key);
}

void admin_get_nearest(struct rpc *rpc)
{
    struct ranking ranking = ranking_of(rpc);
    struct history_query query = activity_query_of(rpc, HOUR_MS);
    query.kinds = BIT(ROW_NEAR);
    query.name = ranking.limit;
    query.visit = rank_near_row;
    query.context = &ranking;
    if (!ranking.limit.size) {
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "limit: it is required");
        return;
    }
    if (!admin_scan_activity(rpc, &query))
        return;
    struct ranked **ranked =
        (struct ranked **)map_sorted(&ranking.callers, &rpc->arena, compare_near);
    Ration__V1__Top top = RATION__V1__TOP__INIT;
    for (size_t i = 0; i < MIN(ranking.callers.count, count_wanted(rpc)); i++)
        *ARENA_PUSH(&rpc->arena, top.callers, top.n_callers) = ranked[i]->row;
    reply_top(rpc, &top, &ranking.others);
}
