#include "admin/activity.h"

#include "admin/summary.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/cause.h"
#include "wire/field.h"

#define USUAL_REFUSALS 50

struct row_list {
    struct arena *arena;
    const ActivityRequest *request;
    Ration__V1__Activity reply;
    struct map members;
    struct activity_summary summary; /* with no step unless one was asked for */
};

struct member {
    struct text holder;
    Ration__V1__Member sums;
    int64_t most_spent;
};

struct history_query activity_query_of(const struct rpc *rpc, uint64_t usual_span_ms)
{
    const ActivityRequest *request = rpc->request;
    uint64_t to_ms = request->to_ms ? request->to_ms : admin_wall_ms(rpc);
    return (struct history_query){.from_ms = request->from_ms ? request->from_ms
                                                              : to_ms - MIN(to_ms, usual_span_ms),
                                  .to_ms = to_ms};
}

bool admin_scan_activity(struct rpc *rpc, const struct history_query *query)
{
    return !admin_fails_on_stall(rpc) &&
           !admin_fails_on_disk(rpc, activity_scan(rpc->engine->service->activity, query));
}

ActivityRow *activity_row_shown(struct arena *arena, const ActivityRow *row)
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
    if (listing->summary.step_ms) {
        activity_summary_add(&listing->summary, row, reply);
        return true;
    }
    reply->truncated = reply->n_rows == MAX_ACTIVITY_ROWS;
    if (!reply->truncated)
        *ARENA_PUSH(listing->arena, reply->rows, reply->n_rows) =
            activity_row_shown(listing->arena, row);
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

static void reply_activity(struct rpc *rpc, struct row_list *listing)
{
    struct member **members =
        (struct member **)map_sorted(&listing->members, listing->arena, compare_members);
    for (size_t i = 0; i < MIN(listing->members.count, MAX_TOP_COUNT); i++)
        *ARENA_PUSH(listing->arena, listing->reply.members, listing->reply.n_members) =
            &members[i]->sums;
    if (listing->summary.step_ms)
        activity_summary_finish(&listing->summary, &listing->reply);
    if (!listing->summary.step_ms ||
        !admin_fails_on_disk(rpc,
                             activity_read_outages(rpc->engine->service->activity, listing->arena,
                                                   listing->summary.from_ms, &listing->reply)))
        rpc_reply(rpc, &listing->reply);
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
    if (!admin_scan_activity(
            rpc, &(struct history_query){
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
    if (text_is(given, MISSING_ADDRESS))
        return given;
    if (!address_parse(text_take_until(&rest, '/'), &address))
        return TEXT("");
    struct buffer out = {.arena = &rpc->arena};
    write_counted(&out, &address, directory_policy(rpc->engine->service->directory)->ipv6_prefix);
    return buffer_text(&out);
}

void admin_get_activity(struct rpc *rpc)
{
    const ActivityRequest *request = rpc->request;
    struct history_query query =
        activity_query_of(rpc, request->request_id.len ? MAX_ACTIVITY_DAYS * DAY_MS : HOUR_MS);
    struct row_list listing = {
        &rpc->arena,
        request,
        RATION__V1__ACTIVITY__INIT,
        {.arena = &rpc->arena},
        {&rpc->arena, query.from_ms - query.from_ms % MINUTE_MS, request->step_ms,
         .most_refusals =
             request->count ? MIN(request->count, MAX_ACTIVITY_ROWS) : USUAL_REFUSALS}};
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
    else if (request->step_ms % MINUTE_MS)
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "step_ms: give whole minutes");
    else if (admin_scan_activity(rpc, &query))
        reply_activity(rpc, &listing);
}
