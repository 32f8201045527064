#include "fleet/counters/value.h"

#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"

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

static struct text cell_bytes(struct state value, uint64_t *earlier_ms)
{
    struct text rest = text_skip(value.bytes, MIN(value.bytes.size, VERSION_BYTES));
    return take_varint64(&rest, earlier_ms) ? rest : TEXT("");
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
    char *start =
        arena_alloc(arena, VERSION_BYTES + MAX_VARINT_BYTES + pages.size + head->tail.size);
    char *end =
        text_put(text_put(put_varint(put_double(start, head->version), head->earlier_ms), pages),
                 head->tail);
    return (struct state){{start, (size_t)(end - start)}, head->kept_until_ms};
}

struct state value_make(struct arena *arena, double version, struct state cell,
                        uint64_t kept_until_ms)
{
    assert(version >= FIRST_VERSION && kept_until_ms >= cell.expires_ms);
    struct value_head head = {version, kept_until_ms, .earlier_ms = kept_until_ms - cell.expires_ms,
                              .tail = cell.bytes};
    return join(arena, &head, TEXT(""));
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
    uint64_t earlier_ms;
    struct text bytes = cell_bytes(value, &earlier_ms);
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
    buffer_add_varint(out, earlier_ms);
    buffer_add(out, text_skip(bytes, page_count * PAGE_BYTES));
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
        take_varint64(&bytes, &head->earlier_ms);
    head->tag = (unsigned)tag;
    head->page_count = page_count;
    head->checksum = (uint32_t)checksum;
    head->tail = bytes;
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
    struct edit edit = {.tail = has_room ? value.bytes : TEXT(""), .expires_ms = value.expires_ms};
    if (value_version(value) > value_version(old)) {
        table_edit(table, &cell->key, &cell->label, &edit, &cache->usage);
        if (is_kept)
            local_store_keep_copy(fleet->local, &cell->key, &cell->label, value);
    }
    pthread_mutex_unlock(&shard->lock);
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
