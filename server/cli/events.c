/* ration events. */
#include "cli/remote.h"
#include "cli/times.h"
#include "command/columns.h"

#include "base/bounds.h"
#include "base/log.h"
#include "wire/field.h"

#include <stdio.h>
#include <unistd.h>

#define FOLLOW_US 500000

static const struct flag flags[] = {
    {"holder", "NAME", "only this holder's", false},
    {"org", "NAME", "only those of this org and its holders", false},
    {"after", "ID", "start after this event", false},
    {"last", "N", "start with the last so many", false},
    {"follow", NULL, "go on printing new ones", false},
    {0},
};

static void add_detail(struct buffer *out, const char *name, ProtobufCBinaryData value)
{
    if (value.len)
        buffer_printf(out, "  %s %.*s", name, TEXT_ARG(from_wire(value)));
}

static void add_changes(struct buffer *out, const Event *event)
{
    /* Both are sorted by field, where they have several in common. */
    for (size_t old = 0, new = 0; old < event->n_before || new < event->n_after;) {
        int order = old == event->n_before ? 1
                    : new == event->n_after
                        ? -1
                        : text_compare(entry_key(event->before[old]), entry_key(event->after[new]));
        struct text field =
            order <= 0 ? entry_key(event->before[old]) : entry_key(event->after[new]);
        struct text before = order <= 0 ? from_wire(event->before[old++]->value) : TEXT("(none)");
        struct text after = order >= 0 ? from_wire(event->after[new ++]->value) : TEXT("(none)");
        buffer_printf(out, "  %.*s: %.*s -> %.*s", TEXT_ARG(field), TEXT_ARG(before),
                      TEXT_ARG(after));
    }
}

static void print_event(struct arena *arena, const Event *event)
{
    struct buffer out = {.arena = arena};
    buffer_printf(&out, "%lu  %s  %.*s", event->id, local_time(arena, event->at_ms, true).data,
                  TEXT_ARG(from_wire(event->type)));
    add_detail(&out, "by", event->actor);
    add_detail(&out, "holder", event->holder);
    add_detail(&out, "org", event->org);
    add_detail(&out, "key", event->key_id);
    add_detail(&out, "limit", event->limit);
    for (size_t i = 0; i < event->n_per; i++)
        if (!text_is(entry_key(event->per[i]), "holder") &&
            !text_is(entry_key(event->per[i]), "org"))
            add_detail(&out, arena_copy(arena, entry_key(event->per[i])).data,
                       event->per[i]->value);
    if (event->has_percent_case)
        buffer_printf(&out, "  %u%%: %lu of %lu", event->percent, event->used, event->included);
    if (event->has_threshold_case)
        buffer_printf(&out, "  balance %ld, at or below %lu", event->balance, event->threshold);
    if (event->has_amount_case)
        buffer_printf(&out, "  amount %ld  id %.*s", event->amount,
                      TEXT_ARG(from_wire(event->grant_id)));
    if (event->has_until_ms_case)
        buffer_printf(&out, "  until %s", local_time(arena, event->until_ms, true).data);
    if (event->has_records_case)
        buffer_printf(&out, "  %lu records", event->records);
    add_changes(&out, event);
    puts(printable(arena, buffer_text(&out)));
}

static enum exit_code run_events(const struct arguments *arguments)
{
    Ration__V1__EventQuery query = RATION__V1__EVENT_QUERY__INIT;
    query.holder = flag_wire(arguments, "holder");
    query.org = flag_wire(arguments, "org");
    uint64_t last = 0;
    if (!flag_number(arguments, "after", 0, MAX_EXACT_NUMBER, &query.after) ||
        !flag_number(arguments, "last", 1, MAX_PAGE_SIZE, &last))
        return EXIT_USAGE;
    bool follows = flag_value(arguments, "follow", NULL), has_any = false;
    struct remote remote;
    for (bool has_more = remote_open(&remote, arguments, NULL); has_more; last = 0) {
        struct arena arena = {0};
        query.latest = last > 0;
        query.page_size = last ? (uint32_t)last : MAX_PAGE_SIZE;
        const Ration__V1__EventPage *page =
            remote_call(&remote, &arena, "ListEvents", &query, &DESCRIPTOR_OF(event_page));
        for (size_t i = 0; page && i < page->n_events;
             query.after = page->events[i++]->id, has_any = true)
            if (remote.prints_json)
                print_json(page->events[i]);
            else
                print_event(&arena, page->events[i]);
        if (page && page->incomplete)
            log_warning("the latest events may be missing; `ration status` says why");
        bool is_full = page && page->n_events == MAX_PAGE_SIZE;
        has_more = page && (is_full || follows) && fflush(stdout) == 0;
        arena_free(&arena);
        if (has_more && !is_full)
            usleep(FOLLOW_US);
    }
    if (!has_any && !remote.code && !remote.prints_json)
        puts("No such events.");
    return remote_close(&remote);
}

const struct command events_command = {
    .name = "events",
    .summary = "Show who changed what, and what customers were told",
    .details =
        "Oldest first, one a line. Times are local.\n\nExample:\n  ration events --holder alice",
    .flags = {flags, remote_flags},
    .run = run_events,
};
