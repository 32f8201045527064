/* Stored: the limit's name, then each value's name and the value, all with their sizes. */
#include "decide/subject.h"

#include "base/escape.h"
#include "decide/match.h"
#include "decide/meter.h"

void write_counted(struct buffer *out, const struct address *address, unsigned ipv6_prefix)
{
    struct address counted = address_counted(address, ipv6_prefix);
    address_format(out, &counted);
    if (!address_is_ipv4(&counted) && ipv6_prefix < 128) {
        buffer_add_char(out, '/');
        buffer_add_number(out, ipv6_prefix);
    }
}

void write_counted_address(struct buffer *out, const struct decision *decision)
{
    if (decision->caller.has_ip)
        write_counted(out, &decision->caller.ip, decision->policy->ipv6_prefix);
    else
        buffer_add_string(out, MISSING_ADDRESS);
}

static void add_pair(struct buffer *out, const char *name, struct text value)
{
    buffer_add_sized(out, text_of(name));
    buffer_add_sized(out, value);
}

static void add_part(struct buffer *out, const struct decision *decision, const struct match *match,
                     const struct part *part)
{
    const struct caller *caller = &decision->caller;
    const struct limit *limit = match->limit;
    bool has_holder = limit_counts_by(limit, PER_HOLDER);
    if (part->kind == PER_KEY) {
        if (!has_holder)
            add_pair(out, "holder", caller->holder);
        add_pair(out, "key", caller_counted_key(caller));
    } else if (part->kind == PER_ORG && !caller->org.size) {
        if (!has_holder && !limit_counts_by(limit, PER_KEY))
            add_pair(out, "holder", caller->holder);
    } else if (part->kind == PER_IP) {
        struct buffer address = {.arena = decision->arena};
        write_counted_address(&address, decision);
        add_pair(out, "ip", buffer_text(&address));
    } else if (part->kind != PER_GLOBAL) {
        add_pair(out,
                 part->name.size ? arena_printf(decision->arena, "%s%.*s", part_names[part->kind],
                                                TEXT_ARG(part->name))
                                 : part_names[part->kind],
                 match_part_value(decision, match, part));
    }
}

struct text subject_of_match(const struct decision *decision, const struct match *match)
{
    struct buffer out = {.arena = decision->arena};
    buffer_add_sized(&out, match->limit->stored_name);
    for (size_t i = 0; i < match->limit->part_count; i++)
        add_part(&out, decision, match, &match->limit->parts[i]);
    return buffer_text(&out);
}

struct text subject_of_account(struct arena *arena, const struct limit *limit,
                               enum account_kind kind, struct text name)
{
    struct buffer out = {.arena = arena};
    buffer_add_sized(&out, limit->stored_name);
    add_pair(&out, account_kind_names[kind], name);
    return buffer_text(&out);
}

struct subject subject_read(struct arena *arena, struct text bytes)
{
    struct subject subject = {0};
    take_sized(&bytes, &subject.limit);
    for (struct attribute pair;
         take_sized(&bytes, &pair.name) && take_sized(&bytes, &pair.value);) {
        if (!text_is_utf8(pair.value)) {
            struct buffer escaped = {.arena = arena};
            escape_percent(&escaped, pair.value);
            pair.value = buffer_text(&escaped);
        }
        *ARENA_PUSH(arena, subject.values, subject.count) = pair;
    }
    return subject;
}

struct text subject_value(const struct subject *subject, const char *name)
{
    for (size_t i = 0; i < subject->count; i++)
        if (text_is(subject->values[i].name, name))
            return subject->values[i].value;
    return TEXT("");
}

struct text subject_describe(const struct decision *decision, const struct match *match)
{
    const struct limit *limit = match->limit;
    struct subject subject = subject_read(
        decision->arena, match->meter ? meter_subject(match) : subject_of_match(decision, match));
    struct buffer out = {.arena = decision->arena};
    for (size_t i = 0; i < subject.count; i++) {
        const struct attribute *part = &subject.values[i];
        bool is_holder = text_is(part->name, "holder");
        if (is_holder && limit_counts_by(limit, PER_KEY) && !limit_counts_by(limit, PER_HOLDER))
            continue;
        buffer_add_string(&out, out.size ? ", " : "");
        buffer_add(&out, part->name);
        buffer_add_char(&out, ' ');
        buffer_add(&out, text_or(part->value, TEXT("(none)")));
        if (is_holder && limit->scope == SCOPE_ORG)
            buffer_add_string(&out, " (no org)");
    }
    return text_or(buffer_text(&out), TEXT("everyone"));
}
