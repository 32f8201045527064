#include "manage/impact.h"

#include "base/bounds.h"
#include "manage/change.h"
#include "manage/view.h"
#include "policy/yaml_tree.h"

#include <stdio.h>

#define MAX_SHOWN_BYTES 120

void findings_add(struct findings *findings, const char *format, ...)
{
    static const size_t count_bytes = 40;
    if (++findings->total <= MAX_LISTED_CHANGES) {
        va_list arguments;
        va_start(arguments, format);
        *ARENA_PUSH(findings->arena, findings->lines, findings->count) =
            to_wire(text_of(arena_vprintf(findings->arena, format, arguments)));
        va_end(arguments);
        return;
    }
    if (findings->count == MAX_LISTED_CHANGES)
        ARENA_PUSH(findings->arena, findings->lines, findings->count)->data =
            arena_alloc(findings->arena, count_bytes);
    ProtobufCBinaryData *last = &findings->lines[MAX_LISTED_CHANGES];
    last->len = (size_t)snprintf((char *)last->data, count_bytes, "and %zu more",
                                 findings->total - MAX_LISTED_CHANGES);
}

void impact_orphans(struct findings *findings, const struct directory *directory,
                    const struct policy *policy, uint64_t wall_ms)
{
    for (enum account_kind kind = 0; kind < ACCOUNT_KINDS; kind++) {
        struct map_walk walk = map_walk(&directory->stored.by_name[kind]);
        for (const struct account *account; (account = map_step(&walk));) {
            struct arena scratch = {0};
            const char *problem =
                account_check_names(&scratch, policy, directory, kind, account, wall_ms);
            if (problem)
                findings_add(findings, "the stored %s %s: %s", account_kind_names[kind],
                             quoted(&scratch, account->name), problem);
            arena_free(&scratch);
        }
    }
}

bool impact_may_orphan(const struct directory *directory, const struct policy *policy,
                       const struct write *write)
{
    if (write->grant)
        return !policy_find_identity(policy, write->grant->limit_identity);
    if (write->account->is_deleted)
        return write->kind == ACCOUNT_ORG;
    struct arena scratch = {0};
    bool is_orphan =
        account_check_names(&scratch, policy, directory, write->kind, &write->account->account, 0);
    arena_free(&scratch);
    return is_orphan;
}

static bool may_be_hidden(const struct directory *directory, enum account_kind kind,
                          const struct account *account)
{
    for (size_t i = 0; i < account->key_count; i++)
        if (map_find(&directory->stored.keys, account->keys[i].hash))
            return true;
    return map_find(&directory->stored.by_name[kind], account->name);
}

void impact_hidden(struct findings *findings, struct registry *registry,
                   const struct policy *policy, uint64_t wall_ms)
{
    const struct directory *directory = registry->directory;
    for (enum account_kind kind = 0; kind < ACCOUNT_KINDS; kind++) {
        size_t cursor = 0;
        for (const struct account *account;
             (account = map_next(&policy->accounts.by_name[kind], &cursor));) {
            if (!may_be_hidden(directory, kind, account))
                continue;
            struct arena scratch = {0};
            pthread_mutex_lock(&registry->lock);
            const AccountView *view =
                account_view(&scratch, directory, policy, kind, account->name, wall_ms);
            pthread_mutex_unlock(&registry->lock);
            for (size_t i = 0; i < view->n_values; i++) {
                const Ration__V1__Value *value = view->values[i];
                if (value->hides.len)
                    findings_add(
                        findings, "%s %s: the file's %.*s (%.*s) is hidden by a stored one (%.*s)",
                        account_kind_names[kind], quoted(&scratch, account->name),
                        TEXT_ARG(from_wire(value->field)), TEXT_ARG(from_wire(value->hides)),
                        TEXT_ARG(from_wire(value->value)));
            }
            arena_free(&scratch);
        }
    }
}

/* As flow YAML, until `out` has `most` bytes. */
static void write_node(struct buffer *out, const struct node *node, size_t most)
{
    if (node->kind == NODE_EMPTY || node->kind == NODE_TEXT) {
        buffer_add(out, node->text);
        return;
    }
    buffer_add_char(out, node->kind == NODE_MAP ? '{' : '[');
    for (size_t i = 0; i < node->count; i++) {
        buffer_add_string(out, i ? ", " : "");
        if (out->size > most) {
            buffer_add_string(out, "...");
            break;
        }
        if (node->entries[i].key)
            buffer_printf(out, "%s: ", node->entries[i].key->text.data);
        write_node(out, node->entries[i].value, most);
    }
    buffer_add_char(out, node->kind == NODE_MAP ? '}' : ']');
}

static const char *shown(struct arena *arena, const struct node *node, size_t most)
{
    struct buffer out = {.arena = arena};
    write_node(&out, node, most);
    return buffer_string(&out);
}

struct keyed_node {
    struct text key;
    const struct node *value;
};

static void compare_nodes(struct findings *findings, const char *path, const struct node *old,
                          const struct node *new)
{
    struct arena scratch = {0};
    if (!old || !new) {
        findings_add(findings, "%s %s: %s", old ? "-" : "+", path,
                     shown(&scratch, old ? old : new, MAX_SHOWN_BYTES));
    } else if (old->kind != NODE_MAP || new->kind != NODE_MAP) {
        const char *before = shown(&scratch, old, SIZE_MAX);
        const char *after = shown(&scratch, new, SIZE_MAX);
        if (strcmp(before, after) != 0)
            findings_add(findings, "~ %s: %s -> %s", path, before, after);
    } else {
        struct map unmatched = {.arena = &scratch};
        struct keyed_node *olds = ARENA_NEW(&scratch, struct keyed_node, old->count);
        for (size_t i = 0; i < old->count; i++) {
            olds[i] = (struct keyed_node){old->entries[i].key->text, old->entries[i].value};
            map_put(&unmatched, &olds[i]);
        }
        for (size_t i = 0; i < new->count + old->count; i++) {
            const struct entry *entry =
                i < new->count ? &new->entries[i] : &old->entries[i - new->count];
            const struct keyed_node *twin = map_remove(&unmatched, entry->key->text);
            if (twin || i < new->count)
                compare_nodes(
                    findings,
                    arena_printf(&scratch, "%s%s%s", path, *path ? "." : "", entry->key->text.data),
                    twin ? twin->value : NULL, i < new->count ? entry->value : NULL);
        }
    }
    arena_free(&scratch);
}

/* Comparing the files' trees covers every key that there is, in the operator's own words. */
void impact_changes(struct findings *findings, const struct policy *old, const struct policy *new)
{
    struct arena scratch = {0};
    struct problems none = {.arena = &scratch};
    compare_nodes(findings, "", yaml_tree_parse(old->source, &none),
                  yaml_tree_parse(new->source, &none));
    arena_free(&scratch);
}

struct limit_pair {
    const struct limit *old;
    const struct limit *new;
    uint64_t wall_ms;
};

static uint64_t window_under(const struct limit *limit, const struct overrides *overrides,
                             uint64_t wall_ms)
{
    const struct override *override =
        overrides ? overrides_find(overrides, limit->name, wall_ms) : NULL;
    return limit_window_ms(limit, override && override_has_rate(override) ? &override->rate
                                                                          : &limit->rate);
}

static bool moves_window(const struct limit_pair *pair, const struct overrides *old,
                         const struct overrides *new)
{
    uint64_t window_ms = window_under(pair->new, new, pair->wall_ms);
    return window_ms && window_ms != window_under(pair->old, old, pair->wall_ms);
}

/* `offset` is that of the overrides in the items of the maps. */
static void note_moved_windows(struct findings *findings, const struct limit_pair *pair,
                               const char *what, const struct map *olds, const struct map *news,
                               size_t offset)
{
    size_t cursor = 0;
    for (const struct text *name; (name = map_next(news, &cursor));) {
        const char *old = map_find(olds, *name);
        const struct overrides *before = old ? (const void *)(old + offset) : NULL;
        const struct overrides *after = (const void *)((const char *)name + offset);
        bool is_overridden = overrides_find(after, pair->new->name, pair->wall_ms) ||
                             (before && overrides_find(before, pair->new->name, pair->wall_ms));
        if (is_overridden && moves_window(pair, before, after))
            findings_add(findings, "%s, for the %s %.*s: its window has another length",
                         pair->new->name.data, what, TEXT_ARG(*name));
    }
}

static bool has_route(const struct limit *limit, const struct route *route)
{
    for (size_t i = 0; i < limit->route_count; i++)
        if (text_equal(limit->routes[i]->text, route->text))
            return true;
    return false;
}

static void note_partly_fresh(struct findings *findings, const struct limit_pair *pair,
                              const struct policy *old, const struct policy *new)
{
    const struct limit *limit = pair->new;
    if (moves_window(pair, NULL, NULL))
        findings_add(findings, "%s: its window has another length", limit->name.data);
    if (limit_counts_by(limit, PER_IP) && old->ipv6_prefix != new->ipv6_prefix)
        findings_add(findings, "%s, for IPv6 callers: ipv6_prefix changed", limit->name.data);
    for (size_t i = 0; limit_counts_by(limit, PER_ROUTE) && i < limit->route_count; i++)
        if (!has_route(pair->old, limit->routes[i]))
            findings_add(findings, "%s, for %.*s: a new route", limit->name.data,
                         TEXT_ARG(limit->routes[i]->text));
    if (!limit->algorithm->is_window || limit->scope > SCOPE_ORG)
        return;
    note_moved_windows(findings, pair, "plan", &old->plans, &new->plans,
                       offsetof(struct plan, overrides));
    for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
        note_moved_windows(findings, pair, account_kind_names[kind], &old->accounts.by_name[kind],
                           &new->accounts.by_name[kind], offsetof(struct account, overrides));
}

void impact_fresh_counters(struct findings *findings, const struct policy *old,
                           const struct policy *new, uint64_t wall_ms)
{
    for (const struct limit *limit = new->limits; limit < new->limits + new->limit_count; limit++) {
        struct limit_pair pair = {policy_find_limit(old, limit->stored_name), limit, wall_ms};
        if (!pair.old || !text_equal(pair.old->stored_name, limit->stored_name))
            findings_add(findings, "%s: a new limit", limit->name.data);
        else if (pair.old->identity != limit->identity)
            findings_add(findings, "%s: its %s changed", limit->name.data,
                         pair.old->algorithm != limit->algorithm   ? "algorithm"
                         : text_equal(pair.old->unit, limit->unit) ? "`per`"
                                                                   : "unit");
        else
            note_partly_fresh(findings, &pair, old, new);
    }
}

void impact_totals(struct findings *findings, const struct policy *old, const struct policy *new)
{
    for (const struct limit *limit = old->limits; limit < old->limits + old->limit_count; limit++) {
        const struct limit *kept = policy_find_identity(new, limit->identity),
                           *named = policy_find_limit(new, limit->stored_name);
        if (!limit->is_recorded || (kept && kept->is_recorded))
            continue;
        if (named)
            findings_add(findings, "%s: %s, so its running totals stay as they are until they end",
                         limit->name.data,
                         kept ? "it is no longer recorded" : "its counters start afresh");
        else
            findings_add(findings,
                         "%s: it is gone, so its totals stay under that name. If it is renamed, "
                         "give it `stored_as: %s`",
                         limit->name.data, limit->stored_name.data);
    }
}
