#include "fleet/counters/value.h"

#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"
#include "fleet/counters/lineage.h"

#include <assert.h>

#define TURN_BYTES 48
#define TAG_BYTES 2
#define HAS_OWNER 0x8000U
#define CHECKSUM_OF_PAGES_BYTES 4
#define MAX_UNPAGED_BYTES (4UL * PAGE_BYTES)
/* Their numbers must fit. The rest of a longer counter stays in its value. */
#define MOST_PAGES 65000UL

unsigned value_lane(const struct counter_key *key)
{
    return key->bytes[0] % LANE_COUNT;
}

unsigned value_hash(const struct cell *cell)
{
    return class_traits[cell->label.class].area * LANE_COUNT + value_lane(&cell->key);
}

void request_add_hash(struct request *request, unsigned hash)
{
    static const struct text names[AREA_COUNT] = {TEXT_INIT("counters"), TEXT_INIT("records"),
                                                  TEXT_INIT("events"), TEXT_INIT("brief")};
    request_add_key(request, hash % LANE_COUNT, names[hash / LANE_COUNT]);
}

double value_version(struct state value)
{
    return value.bytes.size ? load_double(value.bytes.data) : NO_VERSION;
}

/* What follows the version in memory, and ends a head in Valkey. */
static bool take_body(struct text rest, struct value_head *head)
{
    if (!take_varint64(&rest, &head->earlier_ms))
        return false;
    bool has_lineage = head->version >= FIRST_VERSION && head->earlier_ms & 1;
    head->earlier_ms >>= head->version >= FIRST_VERSION;
    if (has_lineage && !take_sized(&rest, &head->lineage))
        return false;
    head->tail = rest;
    return true;
}

static char *put_before_cell(char *out, const struct value_head *head)
{
    if (head->version < FIRST_VERSION)
        return put_varint(out, head->earlier_ms);
    out = put_varint(out, head->earlier_ms << 1 | (head->lineage.size > 0));
    return head->lineage.size ? put_sized(out, head->lineage) : out;
}

static struct value_head body_of(struct state value)
{
    struct value_head head = {.version = value_version(value), .tail = TEXT("")};
    take_body(text_skip(value.bytes, MIN(value.bytes.size, VERSION_BYTES)), &head);
    return head;
}

static struct text cell_bytes(struct state value, uint64_t *earlier_ms)
{
    struct value_head body = body_of(value);
    *earlier_ms = body.earlier_ms;
    return body.tail;
}

struct text value_lineage(struct state value)
{
    return body_of(value).lineage;
}

struct state value_open(struct state value, uint64_t steady_ms)
{
    uint64_t earlier_ms;
    struct text bytes = cell_bytes(value, &earlier_ms);
    return bytes.size && earlier_ms < value.expires_ms
               ? state_at((struct state){bytes, value.expires_ms - earlier_ms}, steady_ms)
               : (struct state){0};
}

static struct state join(struct arena *arena, const struct value_head *head, struct text pages)
{
    char *start = arena_alloc(arena, VERSION_BYTES + 2UL * MAX_VARINT_BYTES + head->lineage.size +
                                         pages.size + head->tail.size);
    char *end = text_put(text_put(put_before_cell(put_double(start, head->version), head), pages),
                         head->tail);
    return (struct state){{start, (size_t)(end - start)}, head->kept_until_ms};
}

struct state value_make_with_lineage(struct arena *arena, double version, struct text lineage,
                                     struct state cell, uint64_t kept_until_ms)
{
    assert(version >= FIRST_VERSION && kept_until_ms >= cell.expires_ms);
    struct value_head head = {version, kept_until_ms, .earlier_ms = kept_until_ms - cell.expires_ms,
                              .lineage = lineage, .tail = cell.bytes};
    return join(arena, &head, TEXT(""));
}

struct state value_make(struct arena *arena, double version, struct state cell,
                        uint64_t kept_until_ms)
{
    return value_make_with_lineage(arena, version, TEXT(""), cell, kept_until_ms);
}

size_t value_page_count(struct state value, enum counter_class class)
{
    if (value.bytes.size <= MAX_UNPAGED_BYTES || class_traits[class].role != ROLE_COUNTER ||
        class_traits[class].area == AREA_LEDGER || value_version(value) < FIRST_VERSION)
        return 0;
    size_t size = cell_bytes(value, &(uint64_t){0}).size;
    return size > MAX_UNPAGED_BYTES ? MIN((size - 1) / PAGE_BYTES, MOST_PAGES) : 0;
}

struct text value_pages(struct state value, size_t count)
{
    struct text bytes = cell_bytes(value, &(uint64_t){0});
    assert(count * PAGE_BYTES <= bytes.size);
    return (struct text){bytes.data, count * PAGE_BYTES};
}

void value_write_head(struct buffer *out, struct state value, const struct label *label)
{
    size_t page_count = value_page_count(value, label->class);
    struct value_head body = body_of(value);
    assert(page_count >> 8 * PAGE_NUMBER_BYTES == 0);
    buffer_add_bytes(out, value.bytes.data, VERSION_BYTES);
    buffer_add_integer(out, value.expires_ms, EXPIRY_BYTES);
    if (value_version(value) >= FIRST_VERSION) {
        buffer_add_integer(out, page_count, PAGE_NUMBER_BYTES);
        buffer_add_integer(out, label->limit | (label_traits(label)->has_owner ? HAS_OWNER : 0),
                           TAG_BYTES);
        if (label_traits(label)->has_owner)
            buffer_add_integer(out, label->owner, OWNER_BYTES);
    }
    if (page_count)
        buffer_add_integer(out, hash_text(value_pages(value, page_count), 0),
                           CHECKSUM_OF_PAGES_BYTES);
    buffer_end_at(
        out, put_before_cell(buffer_room(out, 2UL * MAX_VARINT_BYTES + body.lineage.size), &body));
    buffer_add(out, text_skip(body.tail, page_count * PAGE_BYTES));
}

bool value_read_head(struct text bytes, struct value_head *head)
{
    if (bytes.size >= TURN_BYTES && load_integer(bytes.data, VERSION_BYTES) == 0)
        bytes = text_skip(bytes, TURN_BYTES);
    *head = (struct value_head){.version = NO_VERSION};
    if (bytes.size < VERSION_BYTES)
        return !bytes.size;
    head->version = load_double(bytes.data);
    bytes = text_skip(bytes, VERSION_BYTES);
    uint64_t page_count = 0, checksum = 0, tag = 0, owner;
    bool is_read =
        take_integer(&bytes, EXPIRY_BYTES, &head->kept_until_ms) &&
        (head->version < FIRST_VERSION || (take_integer(&bytes, PAGE_NUMBER_BYTES, &page_count) &&
                                           take_integer(&bytes, TAG_BYTES, &tag))) &&
        (!(tag & HAS_OWNER) || take_integer(&bytes, OWNER_BYTES, &owner)) &&
        (!page_count || take_integer(&bytes, CHECKSUM_OF_PAGES_BYTES, &checksum)) &&
        take_body(bytes, head);
    head->tag = (unsigned)tag;
    head->page_count = page_count;
    head->checksum = (uint32_t)checksum;
    /* A version of 0 marks a turn. */
    return is_read && head->version > NO_VERSION && head->version != 0 &&
           head->version < (double)(1ULL << 53);
}

bool value_assemble(struct arena *arena, const struct value_head *head, struct text pages,
                    struct state *value)
{
    if (pages.size != head->page_count * PAGE_BYTES ||
        (pages.size && (uint32_t)hash_text(pages, 0) != head->checksum))
        return false;
    *value = join(arena, head, pages);
    return true;
}

/* The last of the room for receipts is kept for finding out who else has many. */
static bool can_remember_more(const struct usage *usage, const struct label *label)
{
    enum memory_pool pool = label_traits(label)->pool;
    return usage_can_grow(usage, pool) &&
           !(pool == POOL_RECEIPT && room_is_full(usage_room(usage, pool)) &&
             usage_is_large_owner(usage, label));
}

/* After a loss, Valkey's newer value may lack charges that only this copy has. They stay in it,
 * under Valkey's version, until they are put back. */
static struct state keep_charges(struct arena *arena, const struct fleet *fleet,
                                 const struct cell *cell, struct state value, struct state old)
{
    if (!label_has_lineage(&cell->label) || lineage_continues(value, old) ||
        value_version(value) < FIRST_VERSION)
        return value;
    struct joined joined =
        lineage_join(arena, cell->label.class, value, old, value_version(value), fleet_now(fleet));
    return joined.has_news ? joined.value : value;
}

void value_remember(struct fleet *fleet, const struct cell *cell, struct state value)
{
    bool is_kept = label_is_in_ledger(&cell->label) || cell_role(cell) == ROLE_EVENT;
    struct counters *cache = fleet->cache;
    struct shard *shard = counters_shard(cache, &cell->key);
    struct table *table = counters_table(cache, &cell->key, cell->label.class);
    pthread_mutex_lock(&shard->lock);
    struct state old = table_find(table, &cell->key);
    bool has_room =
        is_kept || can_remember_more(&cache->usage, &cell->label) ||
        (value.bytes.size <= old.bytes.size && cell->label.class != COUNTER_CLOSED_RECEIPT);
    struct arena arena = {0};
    if (value_version(value) > value_version(old)) {
        value = keep_charges(&arena, fleet, cell, value, old);
        struct edit edit = {.tail = has_room ? value.bytes : TEXT(""),
                            .expires_ms = value.expires_ms};
        table_edit(table, &cell->key, &cell->label, &edit, &cache->usage);
        if (is_kept)
            local_store_keep_copy(fleet->local, &cell->key, &cell->label, value);
    }
    pthread_mutex_unlock(&shard->lock);
    if (is_kept)
        arena_free(&arena);
}

void value_forget_event(struct fleet *fleet, const struct counter_key *key)
{
    const struct label label = {.class = COUNTER_EVENT};
    struct shard *shard = counters_shard(fleet->cache, key);
    pthread_mutex_lock(&shard->lock);
    table_edit(&shard->tables[AREA_EVENTS], key, &label, &(struct edit){0}, &fleet->cache->usage);
    local_store_keep_copy(fleet->local, key, &label, (struct state){0});
    pthread_mutex_unlock(&shard->lock);
}
