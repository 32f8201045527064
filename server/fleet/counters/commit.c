#include "fleet/counters/commit.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/timestamp.h"
#include "fleet/counters/lineage.h"
#include "fleet/counters/reading.h"
#include "fleet/counters/value.h"

#include <assert.h>

#define OUTCOME_KEPT_MS DAY_MS
#define GROUP_BYTES 2
#define COUNT_BYTES 4
/* In a smaller batch, a round trip matters more than Valkey's time. */
#define MIN_PEEKED_ENTRIES 64

EMBED_FILE(commit_source, EMBEDDED_FILE)

/* A call of commit.lua or, with no id, a plain reading of one hash. */
struct commit {
    struct request request;
    struct commit *next;
    struct committer *committer;
    struct batch *batch;
    uint64_t id;
    unsigned hash;
    unsigned partition;
    uint64_t beacon;        /* the least that it has to find; 0 for any */
    struct entry **entries; /* once it is sent, hash by hash */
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

struct committer committer_of(struct fleet *fleet, struct valkey *client)
{
    return (struct committer){fleet, client, script_of(commit_source()), .id = random_number()};
}

static bool take_value(struct commit *commit, struct entry *entry, const redisReply *head,
                       redisReply *const *pages, struct page_range range)
{
    bool is_news = reading_take(commit->batch, commit->committer->fleet, entry, reply_text(head),
                                pages, range);
    commit->committer->stale_count += is_news && !entry->is_fresh;
    return is_news;
}

static void note_doubt(struct commit *commit)
{
    commit->batch->doubted_partitions |= 1ULL << commit->partition;
    commit->committer->fleet->partitions[commit->partition].doubted_ns = uv_hrtime();
}

/* Both set a letter for each group: those of commit.lua, or d for done. */
static void take_reading(struct commit *commit, const redisReply *reply, char *letters)
{
    struct text beacon = reply_text(reply_at(reply, 0));
    if (commit->beacon && !beacon_reaches(beacon, commit->beacon))
        note_doubt(commit);
    for (size_t i = 0; i < commit->group_count; i++)
        letters[i] = (char)(commit->groups[i]->has_edits ? 's' : 'd');
    for (size_t i = 0, at = commit->beacon > 0; i < commit->count; i++) {
        struct entry *entry = commit->entries[i];
        struct page_range range = reading_pages(entry);
        size_t end = at + 1 + range.end - range.first;
        if (end > reply->elements)
            letters[entry->part] = 'b';
        else if (take_value(commit, entry, reply->element[at], reply->element + at + 1, range))
            letters[entry->part] = 's';
        at = end;
    }
}

static bool writes_ledger(const struct entry *entry)
{
    return label_has_lineage(&entry->cell.label) && entry->is_changed && entry->made.bytes.size;
}

/* Valkey may have run a commit, shown its values to another replica, and then lost it with its
 * reply. That replica has put them back, so its calls must not be charged a second time. */
static void take_survivors(struct commit *commit, const redisReply *reply)
{
    struct arena *arena = &commit->batch->arena;
    for (size_t i = 0, at = 1; i < commit->count && at < reply->elements; i++) {
        struct entry *entry = commit->entries[i];
        struct value_head head;
        struct state value;
        if (writes_ledger(entry))
            entry->is_written =
                value_read_head(reply_text(reply->element[at++]), &head) &&
                head.version >= FIRST_VERSION && value_assemble(arena, &head, TEXT(""), &value) &&
                lineage_ends_era_with(arena, entry->cell.label.class, value, entry->made);
    }
}

static void take_outcomes(struct commit *commit, const redisReply *reply, char *letters)
{
    struct text rest = reply_text(reply_at(reply, 0));
    if (text_is(rest, "?"))
        note_doubt(commit);
    if (!rest.size)
        take_survivors(commit, reply);
    if (!text_take_prefix(&rest, "+"))
        return;
    memset(letters, 'd', commit->group_count);
    for (uint64_t group, letter;
         take_integer(&rest, GROUP_BYTES, &group) && take_integer(&rest, 1, &letter);)
        if (group - 1 <
            commit->group_count) /* an inquiry gets no values, so they are to be read again */
            letters[group - 1] = (char)(commit->status == COMMIT_SENT ? letter : 'b');
    for (size_t i = 1; i + 1 < reply->elements; i += 2) {
        size_t place = (size_t)reply_at(reply, i)->integer - 1;
        if (place >= commit->count)
            continue;
        struct entry *entry = commit->entries[place];
        size_t known_count = value_page_count(entry->known, entry->cell.label.class);
        take_value(commit, entry, reply_at(reply, i + 1), NULL,
                   (struct page_range){known_count, known_count});
    }
    for (size_t i = 0; i < commit->count; i++) {
        struct entry *entry = commit->entries[i];
        entry->is_written = letters[entry->part] == 'd' && entry->made.bytes.size;
        if (entry->is_written)
            value_remember(commit->committer->fleet, &entry->cell, entry->made);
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
    if (reply && !has_run && memmem(reply->str, reply->len, "OOM", 3))
        fleet_note_full(commit->committer->fleet, commit->partition, true);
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

static void sort_by_hash(struct commit *commit, size_t counts[HASH_COUNT])
{
    size_t starts[HASH_COUNT] = {0};
    for (size_t i = 0; i < commit->count; i++)
        counts[value_hash(&commit->entries[i]->cell)]++;
    for (unsigned hash = 1; hash < HASH_COUNT; hash++)
        starts[hash] = starts[hash - 1] + counts[hash - 1];
    struct entry **sorted = ARENA_NEW(&commit->batch->arena, struct entry *, commit->count);
    for (size_t i = 0; i < commit->count; i++)
        sorted[starts[value_hash(&commit->entries[i]->cell)]++] = commit->entries[i];
    commit->entries = sorted;
}

/* Its pages that Valkey lacks go to `pages`. */
static void plan_entry(struct buffer *plan, struct buffer *pages, const struct entry *entry)
{
    buffer_add_integer(plan, entry->part + 1, GROUP_BYTES);
    buffer_add(plan, entry->name);
    buffer_add_double(plan, value_version(entry->known));
    size_t size_at = plan->size;
    buffer_add_integer(plan, 0, COUNT_BYTES);
    if (!entry->made.bytes.size || mode_of(entry->group) == 'h')
        return;
    size_t page_count = value_page_count(entry->made, entry->cell.label.class);
    value_write_head(plan, entry->made, &entry->cell.label);
    put_integer(plan->data + size_at, plan->size - size_at - COUNT_BYTES, COUNT_BYTES);
    if (!page_count)
        return;
    size_t first = entry->has_lost_pages
                       ? 0
                       : MIN(entry->kept_bytes / PAGE_BYTES,
                             value_page_count(entry->known, entry->cell.label.class));
    const char *bytes = value_pages(entry->made, page_count).data;
    for (size_t number = first; number < page_count; number++) {
        buffer_add_integer(pages, entry->part + 1, GROUP_BYTES);
        page_name_write(pages, entry, number);
        buffer_add_bytes(pages, bytes + number * PAGE_BYTES, PAGE_BYTES);
    }
}

/* Adds the keys, and gives the plan that goes with them. The partition's own hash comes first. */
static struct text add_hashes(struct commit *commit)
{
    struct request *request = &commit->request;
    size_t counts[HASH_COUNT] = {0};
    sort_by_hash(commit, counts);
    size_t key_count = 0;
    for (unsigned hash = 0; hash < HASH_COUNT; hash++)
        key_count += counts[hash] || hash == commit->hash;
    request_add_number(request, key_count);

    struct buffer plan = {.arena = &commit->batch->arena}, pages = plan;
    buffer_grow(&plan, 64 * commit->count);
    struct entry **next = commit->entries;
    for (unsigned hash = 0; hash < HASH_COUNT; hash++) {
        if (!counts[hash] && hash != commit->hash)
            continue;
        request_add_hash(request, hash);
        buffer_add_integer(&plan, counts[hash], COUNT_BYTES);
        pages.size = 0;
        for (size_t i = 0; i < counts[hash]; i++)
            plan_entry(&plan, &pages, *next++);
        buffer_add_integer(&plan, pages.size, COUNT_BYTES);
        buffer_add(&plan, buffer_text(&pages));
    }
    return buffer_text(&plan);
}

static void add_inquiry(struct commit *commit, struct text head)
{
    struct request *request = &commit->request;
    size_t key_count = 1;
    for (size_t i = 0; i < commit->count; i++)
        key_count += writes_ledger(commit->entries[i]);
    request_add_number(request, key_count);
    request_add_hash(request, commit->hash);
    for (size_t i = 0; i < commit->count; i++)
        if (writes_ledger(commit->entries[i]))
            request_add_hash(request, value_hash(&commit->entries[i]->cell));
    request_add(request, head);
    request_add(request, TEXT(""));
    for (size_t i = 0; i < commit->count; i++)
        if (writes_ledger(commit->entries[i]))
            request_add(request, commit->entries[i]->name);
}

static void write_script_call(struct commit *commit, bool is_inquiry, uint64_t ticket)
{
    struct committer *committer = commit->committer;
    struct request *request = &commit->request;
    struct buffer head = {.arena = &commit->batch->arena};
    buffer_add_integer(&head, committer->id, sizeof committer->id);
    buffer_add_integer(&head, commit->id, sizeof commit->id);
    buffer_add_integer(&head, commit->batch->now.steady_ms + OUTCOME_KEPT_MS, EXPIRY_BYTES);
    buffer_add_double(&head, (double)ticket);
    buffer_add_integer(&head, committer->fleet->replica_id, sizeof committer->fleet->replica_id);
    buffer_add_double(&head, (double)commit->beacon);
    assert(commit->group_count >> 8 * GROUP_BYTES == 0);
    for (size_t i = 0; i < commit->group_count; i++)
        buffer_add_char(&head, mode_of(commit->groups[i]));

    request->script = &committer->script;
    request->own_error = "OOM";
    if (is_inquiry) {
        add_inquiry(commit, buffer_text(&head));
        return;
    }
    struct text plan = add_hashes(commit);
    request_add(request, buffer_text(&head));
    request_add(request, plan);
}

static void write_reading(struct commit *commit)
{
    struct request *request = &commit->request;
    struct buffer name = {.arena = &commit->batch->arena};
    request_add(request, TEXT("HMGET"));
    request_add_hash(request, commit->hash);
    if (commit->beacon) {
        buffer_add_integer(&name, commit->committer->fleet->replica_id, sizeof(uint64_t));
        request_add(request, buffer_text(&name));
    }
    for (size_t i = 0; i < commit->count; i++) {
        request_add(request, commit->entries[i]->name);
        for (struct page_range range = reading_pages(commit->entries[i]); range.first < range.end;
             range.first++) {
            name.size = 0;
            page_name_write(&name, commit->entries[i], range.first);
            request_add(request, buffer_text(&name));
        }
    }
}

static void send_commit(struct commit *commit, bool is_inquiry, uint64_t ticket)
{
    struct request *request = &commit->request;
    *request = (struct request){commit->hash % LANE_COUNT,
                                .words = {.arena = &commit->batch->arena}, .done = on_reply};
    buffer_grow(&request->words,
                64 + (commit->id ? 160 + 64 * commit->count : 32 + 20 * commit->count));
    if (commit->id)
        write_script_call(commit, is_inquiry, ticket);
    else
        write_reading(commit);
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
    group->partitions |= 1ULL << commit->partition;
    *ARENA_PUSH(arena, commit->entries, commit->count) = entry;
    commit->committer->believed_count += !entry->is_fresh;
}

static struct commit *add_commit(struct committer *committer, struct batch *batch, unsigned hash,
                                 bool is_reading)
{
    struct commit *commit = arena_alloc(&batch->arena, sizeof *commit);
    unsigned partition = partition_of(committer->client, hash % LANE_COUNT);
    bool has_beacon = hash == partition && !committer->is_restoring;
    *commit = (struct commit){
        .next = batch->commits,
        .committer = committer,
        .batch = batch,
        .id = is_reading ? 0 : ++committer->last_commit_id,
        .hash = hash,
        .partition = partition,
        .beacon = has_beacon ? committer->fleet->partitions[partition].beacon : 0,
    };
    batch->commits = commit;
    batch->unanswered_count++;
    return commit;
}

static bool is_often_stale(struct committer *committer)
{
    if (committer->believed_count > 1000) {
        committer->believed_count /= 2;
        committer->stale_count /= 2;
    }
    return !committer->is_restoring && committer->stale_count * 4 > committer->believed_count;
}

/* Holding reads the values too. */
static bool will_hold(const struct committer *committer, const struct group *group)
{
    for (const struct entry *entry = group->entries; entry && entry->next; entry = entry->next)
        if (partition_of(committer->client, value_lane(&entry->cell.key)) !=
            partition_of(committer->client, value_lane(&entry->next->cell.key)))
            return true;
    return false;
}

/* A reading costs Valkey a fraction of a swap that fails, so where most would, they are read first.
 */
static bool is_only_read(const struct committer *committer, const struct batch *batch,
                         const struct group *group, bool is_often_stale)
{
    bool peeks = is_often_stale && !group->has_retries &&
                 (group->has_pages || batch->entry_count >= MIN_PEEKED_ENTRIES) &&
                 !will_hold(committer, group);
    return group->lacks_pages || (!group->may_have_turn && (!group->has_edits || peeks));
}

void commits_send(struct committer *committer, struct batch *batch, uint64_t ticket)
{
    struct commit *swaps[LANE_COUNT] = {0}, *readings[HASH_COUNT] = {0};
    bool peeks = is_often_stale(committer);
    for (struct group *group = batch->groups; group; group = group->next) {
        if (group_needs_no_commit(group))
            continue;
        bool is_read = group->is_only_read = is_only_read(committer, batch, group, peeks);
        for (struct entry *entry = group->entries; entry; entry = entry->next) {
            unsigned partition = partition_of(committer->client, value_lane(&entry->cell.key));
            unsigned hash = is_read ? value_hash(&entry->cell) : partition;
            struct commit **commit = is_read ? &readings[hash] : &swaps[hash];
            if (!*commit)
                *commit = add_commit(committer, batch, hash, is_read);
            add_to(*commit, entry);
            if (writes_ledger(entry) && !is_read)
                entry->made = lineage_extend(
                    &batch->arena, entry->cell.label.class, entry->known, entry->made,
                    committer->fleet->partitions[partition].era_ms, batch->now);
            /* What follows a reading may be answered from it, so its beacon is read too. */
            if (is_read && !readings[partition] && committer->fleet->partitions[partition].beacon)
                readings[partition] = add_commit(committer, batch, partition, true);
        }
    }
    for (struct commit *commit = batch->commits; commit; commit = commit->next)
        send_commit(commit, false, ticket);
    valkey_flush(committer->client);
}

/* What has become of balances and totals shows only once the replicas have put theirs back. */
static bool can_inquire(const struct commit *commit)
{
    const struct committer *committer = commit->committer;
    if (!valkey_is_reachable(committer->client, commit->request.lane))
        return false;
    if (!committer->fleet->replica_id ||
        fleet_is_verified(committer->fleet, committer->client, commit->partition))
        return true;
    for (size_t i = 0; i < commit->count; i++)
        if (writes_ledger(commit->entries[i]))
            return false;
    return true;
}

uint64_t commits_inquire(struct committer *committer, struct batch *batch)
{
    uint64_t partitions = 0;
    for (struct commit *commit = batch->commits; commit; commit = commit->next) {
        if (commit->status == COMMIT_LOST && can_inquire(commit)) {
            send_commit(commit, true, 0);
            valkey_flush(committer->client);
        }
        if (commit->status != COMMIT_ANSWERED)
            partitions |= 1ULL << commit->partition;
    }
    return partitions;
}

bool commits_are_in_flight(const struct batch *batch)
{
    for (const struct commit *commit = batch->commits; commit; commit = commit->next)
        if (commit->status == COMMIT_SENT || commit->status == COMMIT_ASKED_AFTER)
            return true;
    return false;
}
