#include "fleet/counters/commit.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "fleet/counters/value.h"

#define MAX_TURN_MS 250
#define RECEIPT_MS DAY_MS
#define OUTCOME_BYTES 5
/* In a smaller batch, a round trip matters more than Valkey's time. */
#define MIN_PEEKED_ENTRIES 64

/* A call of commit.lua or, with no id, a plain reading of one lane. */
struct commit {
    struct request request;
    struct commit *next;
    struct committer *committer;
    struct batch *batch;
    uint64_t id;
    struct entry **entries; /* once it is sent, lane by lane */
    size_t count;
    struct group **groups;
    size_t group_count;
    enum {
        COMMIT_SENT,
        COMMIT_LOST,
        COMMIT_ASKED_AFTER,
        COMMIT_ANSWERED,
    } status;
};

unsigned commit_lane(const struct committer *committer, const struct counter_key *key)
{
    return valkey_is_cluster(committer->client) ? value_lane(key) : HOME_LANE;
}

/* Returns whether it is news. What is missing is as believed, like in the script. */
static bool take_value(struct commit *commit, struct entry *entry, struct text bytes)
{
    struct state value;
    if (!value_read(bytes, &value)) {
        log_error("%s%s in Valkey holds something that ration did not write",
                  lane_prefix(value_lane(&entry->cell.key)).data, VALUES_KEY.data);
        entry->group->is_blocked = true;
        return true;
    }
    if (!value.bytes.size || state_equal(value, entry->known))
        return false;
    entry->known = (struct state){arena_copy(&commit->batch->arena, value.bytes), value.expires_ms};
    value_remember(commit->committer->fleet, &entry->cell.key, entry->cell.class, value);
    commit->committer->stale_count += !entry->is_fresh;
    return true;
}

/* Both set a letter for each group: those of commit.lua, or d for done. */
static void take_reading(struct commit *commit, const redisReply *reply, char *letters)
{
    for (size_t i = 0; i < commit->group_count; i++)
        letters[i] = (char)(commit->groups[i]->has_edits ? 's' : 'd');
    for (size_t i = 0; i < commit->count; i++)
        if (take_value(commit, commit->entries[i], reply_text(reply_at(reply, i))))
            letters[commit->entries[i]->part] = 's';
}

static void take_outcomes(struct commit *commit, const redisReply *reply, char *letters)
{
    struct text rest = reply_text(reply_at(reply, 0));
    if (!text_take_prefix(&rest, "+"))
        return;
    memset(letters, 'd', commit->group_count);
    for (; rest.size >= OUTCOME_BYTES; rest = text_skip(rest, OUTCOME_BYTES)) {
        size_t part = load_integer(rest.data, 4) - 1;
        if (part < commit->group_count) /* a receipt has no values, so they are to be read again */
            letters[part] = (char)(commit->status == COMMIT_SENT ? rest.data[4] : 'b');
    }
    for (size_t i = 1; i + 1 < reply->elements; i += 2) {
        size_t place = (size_t)reply_at(reply, i)->integer - 1;
        if (place < commit->count)
            take_value(commit, commit->entries[place], reply_text(reply_at(reply, i + 1)));
    }
    for (size_t i = 0; i < commit->count; i++) {
        struct entry *entry = commit->entries[i];
        entry->is_written = letters[entry->part] == 'd' && entry->made.bytes.size;
        if (entry->is_written)
            value_remember(commit->committer->fleet, &entry->cell.key, entry->cell.class,
                           entry->made);
    }
}

static void on_reply(struct request *request, redisReply *reply)
{
    struct commit *commit = CONTAINER_OF(request, struct commit, request);
    bool has_run = reply && reply->type == REDIS_REPLY_ARRAY;
    if (commit->id && (!reply || (!has_run && commit->status == COMMIT_ASKED_AFTER))) {
        commit->status = COMMIT_LOST;
        freeReplyObject(reply);
        return;
    }
    char *letters =
        memset(arena_alloc(&commit->batch->arena, commit->group_count), 'b', commit->group_count);
    if (has_run)
        (commit->id ? take_outcomes : take_reading)(commit, reply, letters);
    for (size_t i = 0; i < commit->group_count; i++) {
        struct group *group = commit->groups[i];
        group->unanswered_count--;
        group->done_count += letters[i] == 'd';
        group->held_count += letters[i] == 'h';
        group->is_blocked |= letters[i] == 'b';
    }
    commit->status = COMMIT_ANSWERED;
    commit->batch->unanswered_count--;
    freeReplyObject(reply);
}

static char mode_of(const struct group *group)
{
    if (!group->has_edits)
        return 'r';
    if (group->part_count > 1 && group->has_unheld)
        return 'h';
    return group->has_retries ? 'W' : 'w';
}

static void sort_by_lane(struct commit *commit, size_t counts[LANE_COUNT])
{
    size_t starts[LANE_COUNT] = {0};
    for (size_t i = 0; i < commit->count; i++)
        counts[value_lane(&commit->entries[i]->cell.key)]++;
    for (unsigned lane = 1; lane < LANE_COUNT; lane++)
        starts[lane] = starts[lane - 1] + counts[lane - 1];
    struct entry **sorted = ARENA_NEW(&commit->batch->arena, struct entry *, commit->count);
    for (size_t i = 0; i < commit->count; i++)
        sorted[starts[value_lane(&commit->entries[i]->cell.key)]++] = commit->entries[i];
    commit->entries = sorted;
}

static void plan_entry(struct buffer *plan, const struct entry *entry)
{
    bool writes = entry->made.bytes.size && mode_of(entry->group) != 'h';
    buffer_add_integer(plan, entry->part + 1, 4);
    buffer_add(plan, entry->name);
    buffer_add_integer(plan, value_tag(entry->known), VALUE_TAG_BYTES);
    buffer_add_integer(plan, writes ? value_size(entry->made) : 0, 4);
    if (writes)
        value_write(plan, entry->made);
}

/* Adds the keys, and gives the plan that goes with them. The commit's own lane comes first. */
static struct text add_lanes(struct commit *commit, bool is_inquiry)
{
    struct request *request = &commit->request;
    size_t counts[LANE_COUNT] = {0};
    if (!is_inquiry)
        sort_by_lane(commit, counts);
    size_t key_count = 0;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        key_count += counts[lane] || lane == request->lane;
    request_add_number(request, key_count);

    struct buffer plan = {.arena = &commit->batch->arena};
    buffer_grow(&plan, 64 * commit->count);
    struct entry **next = commit->entries;
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (!counts[lane] && lane != request->lane)
            continue;
        request_add_key(request, lane, VALUES_KEY);
        buffer_add_integer(&plan, counts[lane], 4);
        for (size_t i = 0; i < counts[lane]; i++)
            plan_entry(&plan, *next++);
    }
    return is_inquiry ? TEXT("") : buffer_text(&plan);
}

static void write_script_call(struct commit *commit, bool is_inquiry, uint64_t ticket)
{
    struct committer *committer = commit->committer;
    struct request *request = &commit->request;
    struct buffer receipt = {.arena = &commit->batch->arena}, modes = receipt;
    buffer_add_integer(&receipt, commit->id, VALUE_TAG_BYTES);
    buffer_add_integer(&receipt, commit->batch->now.steady_ms + RECEIPT_MS, EXPIRY_BYTES);
    for (size_t i = 0; i < commit->group_count; i++)
        buffer_add_char(&modes, mode_of(commit->groups[i]));

    request->script = &committer->fleet->commit_script;
    struct text plan = add_lanes(commit, is_inquiry);
    request_add(request, (struct text){(const char *)&committer->id, sizeof committer->id});
    request_add(request, buffer_text(&receipt));
    request_add_number(request, ticket);
    /* Those whom a dead replica's turn holds up still have time left once it expires. */
    request_add_number(request, MIN(committer->fleet->timeout_ms / 2 + 1, MAX_TURN_MS));
    request_add(request, buffer_text(&modes));
    request_add(request, plan);
}

static void send_commit(struct commit *commit, bool is_inquiry, uint64_t ticket)
{
    struct request *request = &commit->request;
    *request = (struct request){request->lane, .words = {.arena = &commit->batch->arena},
                                .done = on_reply};
    buffer_grow(&request->words, 64 + (commit->id ? 128 + 64 * commit->count : 20 * commit->count));
    if (commit->id) {
        write_script_call(commit, is_inquiry, ticket);
    } else {
        request_add(request, TEXT("HMGET"));
        request_add_key(request, request->lane, VALUES_KEY);
        for (size_t i = 0; i < commit->count; i++)
            request_add(request, commit->entries[i]->name);
    }
    commit->status = is_inquiry ? COMMIT_ASKED_AFTER : COMMIT_SENT;
    valkey_send(commit->committer->client, request);
}

static void add_to(struct commit *commit, struct entry *entry)
{
    struct arena *arena = &commit->batch->arena;
    struct group *group = entry->group;
    if (!commit->group_count || commit->groups[commit->group_count - 1] != group) {
        *ARENA_PUSH(arena, commit->groups, commit->group_count) = group;
        group->unanswered_count = ++group->part_count;
    }
    entry->part = commit->group_count - 1;
    *ARENA_PUSH(arena, commit->entries, commit->count) = entry;
    commit->committer->believed_count += !entry->is_fresh;
}

static struct commit *add_commit(struct committer *committer, struct batch *batch, unsigned lane,
                                 bool is_reading)
{
    struct commit *commit = arena_alloc(&batch->arena, sizeof *commit);
    *commit = (struct commit){{.lane = lane},
                              batch->commits,
                              committer,
                              batch,
                              .id = is_reading ? 0 : ++committer->last_commit_id};
    batch->commits = commit;
    batch->unanswered_count++;
    return commit;
}

/* A reading costs Valkey a fraction of a swap that fails, so where most would, they are read first.
 */
static bool should_peek(struct committer *committer, const struct batch *batch)
{
    bool is_often_stale = committer->stale_count * 4 > committer->believed_count;
    if (committer->believed_count > 1000) {
        committer->believed_count /= 2;
        committer->stale_count /= 2;
    }
    return is_often_stale && batch->entry_count >= MIN_PEEKED_ENTRIES;
}

/* Holding reads the values too. */
static bool will_hold(const struct committer *committer, const struct group *group)
{
    for (const struct entry *entry = group->entries; entry && entry->next; entry = entry->next)
        if (commit_lane(committer, &entry->cell.key) !=
            commit_lane(committer, &entry->next->cell.key))
            return true;
    return false;
}

void commits_send(struct committer *committer, struct batch *batch, uint64_t ticket)
{
    struct commit *swaps[LANE_COUNT] = {0}, *readings[LANE_COUNT] = {0};
    bool peeks = should_peek(committer, batch);
    for (struct group *group = batch->groups; group; group = group->next) {
        bool is_read =
            !group->may_have_turn &&
            (!group->has_edits || (peeks && !group->has_retries && !will_hold(committer, group)));
        for (struct entry *entry = group->entries; entry && !group_needs_no_commit(group);
             entry = entry->next) {
            unsigned lane =
                is_read ? value_lane(&entry->cell.key) : commit_lane(committer, &entry->cell.key);
            struct commit **commit = is_read ? &readings[lane] : &swaps[lane];
            if (!*commit)
                *commit = add_commit(committer, batch, lane, is_read);
            add_to(*commit, entry);
        }
    }
    for (struct commit *commit = batch->commits; commit; commit = commit->next)
        send_commit(commit, false, ticket);
    valkey_flush(committer->client);
}

uint64_t commits_inquire(struct committer *committer, struct batch *batch)
{
    uint64_t lanes = 0;
    for (struct commit *commit = batch->commits; commit; commit = commit->next) {
        if (commit->status == COMMIT_LOST &&
            valkey_is_reachable(committer->client, commit->request.lane)) {
            send_commit(commit, true, 0);
            valkey_flush(committer->client);
        }
        if (commit->status != COMMIT_ANSWERED)
            lanes |= 1ULL << commit->request.lane;
    }
    return lanes;
}
