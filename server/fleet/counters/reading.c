#include "fleet/counters/reading.h"

#include "base/log.h"
#include "base/memory.h"
#include "fleet/counters/value.h"

/* Another replica may well have filled one more. */
struct page_range reading_pages(const struct entry *entry)
{
    size_t count = value_page_count(entry->known, entry->cell.label.class);
    return entry->missing.end ? entry->missing : (struct page_range){count, count + (count > 0)};
}

void page_name_write(struct buffer *out, const struct entry *entry, size_t number)
{
    buffer_add(out, entry->name);
    buffer_add_integer(out, number, PAGE_NUMBER_BYTES);
}

static bool assemble(struct arena *arena, struct entry *entry, const struct value_head *head,
                     redisReply *const *pages, struct page_range range)
{
    struct buffer bytes = {.arena = arena};
    if (head->page_count && range.first)
        buffer_add(&bytes, value_pages(entry->known, MIN(range.first, head->page_count)));
    for (size_t number = range.first; number < MIN(range.end, head->page_count); number++)
        buffer_add(&bytes, reply_text(pages[number - range.first]));
    return value_assemble(arena, head, buffer_text(&bytes), &entry->known);
}

/* It goes on from what this replica knew, under the version that Valkey has. */
static void replace_lost_pages(struct batch *batch, struct entry *entry,
                               const struct value_head *head)
{
    log_warning(
        "Valkey has lost a part of a sliding window, which goes on as this replica last saw it");
    struct state cell = value_open(entry->known, batch->now.steady_ms);
    entry->known =
        value_make(&batch->arena, head->version, cell, MAX(head->kept_until_ms, cell.expires_ms));
    entry->has_lost_pages = true;
}

bool reading_take(struct batch *batch, struct fleet *fleet, struct entry *entry,
                  struct text head_bytes, redisReply *const *pages, struct page_range range)
{
    struct value_head head;
    entry->missing = (struct page_range){0};
    if (!value_read_head(head_bytes, &head)) {
        log_error("a hash under %s in Valkey holds something that ration did not write",
                  lane_prefix(value_lane(&entry->cell.key)).data);
        entry->group->is_blocked = true;
        return true;
    }
    if (head.version <= value_version(entry->known))
        return false;
    entry->has_lost_pages = false;
    bool has_enough = head.page_count <= range.end;
    if (assemble(&batch->arena, entry, &head, pages, range))
        value_remember(fleet, &entry->cell, entry->known);
    else if (has_enough && !range.first)
        replace_lost_pages(batch, entry, &head);
    else
        entry->missing = (struct page_range){has_enough ? 0 : range.first, head.page_count + 2};
    return true;
}
