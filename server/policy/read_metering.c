/* A limit's keys for billing periods, overage, records, notifications and bans. */
#include "policy/reader.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "policy/rate_text.h"

#include <stdlib.h>

#define MAX_PERCENT 1000

static bool fits(struct reader *reader, const struct node *node, const char *key,
                 const char *problem)
{
    if (problem)
        COMPLAIN(reader, node, "`%s` does not go with this limit: %s", key, problem);
    return !problem;
}

static void read_anchor(struct reader *reader, const struct node *node, struct limit *limit)
{
    static const char *const anchors[] = {"calendar", "billing", NULL};
    if (read_choice(reader, node, "anchor", anchors, NULL) == 1)
        limit->is_anchored =
            fits(reader, node, "anchor",
                 limit->rate.calendar < CALENDAR_MONTH ? "it needs a rate per month or year"
                                                       : limit_check_quota(limit));
}

static void read_record(struct reader *reader, const struct node *node, struct limit *limit)
{
    if (!read_bool(reader, node, &limit->is_recorded) || !limit->is_recorded)
        return;
    const char *problem = limit->algorithm == &prepaid
                              ? "a balance has no windows; record the limit whose overage it pays"
                          : limit->rate.is_unlimited && !limit->rate.period_ms
                              ? "it needs a period, such as `rate: unlimited/month`"
                              : limit_check_quota(limit);
    limit->is_recorded = fits(reader, node, "record",
                              problem ? problem : limit_check_rate(limit, &limit->rate, false));
}

static size_t read_steps(struct reader *reader, const struct node *node, size_t most,
                         const struct entry **entries, struct amounts *amounts)
{
    size_t count = read_list(reader, node, entries);
    if (count > most)
        COMPLAIN(reader, node, "this list has more than %zu entries", most);
    amounts->count = MIN(count, most);
    amounts->items = ARENA_NEW(reader->arena, uint64_t, amounts->count);
    return amounts->count;
}

static void read_ban(struct reader *reader, const struct node *node, struct limit *limit)
{
    const char *problem = limit->algorithm == &prepaid || limit->algorithm == &concurrency
                              ? "it needs a rate"
                          : limit->part_count == 1 && limit->parts[0].kind == PER_GLOBAL
                              ? "per global, it would shut everyone out"
                              : NULL;
    const struct entry *entries;
    size_t count = node && fits(reader, node, "ban", problem)
                       ? read_steps(reader, node, MAX_BAN_STEPS, &entries, &limit->ban_lengths_ms)
                       : 0;
    for (size_t i = 0; i < count; i++)
        read_length(reader, entries[i].value, &limit->ban_lengths_ms.items[i]);
}

static void read_percent(struct reader *reader, const struct node *node, uint64_t *percent)
{
    struct text text;
    if (!read_text(reader, node, "a percentage such as 80%", &text))
        return;
    struct text number = text_take_until(&(struct text){text.data, text.size}, '%');
    if (number.size + 1 != text.size || amount_parse(number, percent) || *percent < 1 ||
        *percent > MAX_PERCENT)
        COMPLAIN(reader, node,
                 "a window notifies at whole percentages from 1%% to %d%%, such as 80%%, not at %s",
                 MAX_PERCENT, QUOTE(reader, node));
}

static int compare_amounts(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void read_notify(struct reader *reader, const struct node *node, struct limit *limit)
{
    struct amounts *thresholds = &limit->thresholds;
    bool is_balance = limit->algorithm == &prepaid;
    const char *problem = is_balance || limit->algorithm == &fixed_window
                              ? NULL
                              : "it needs a fixed window or a balance";
    /* Anybody could fill the log. */
    if (!problem && limit->scope == SCOPE_OPEN)
        problem = "anybody can bring more of its counters; it needs holder, key or org in `per`";
    const struct entry *entries;
    size_t count = node && fits(reader, node, "notify", problem)
                       ? read_steps(reader, node, MAX_THRESHOLDS, &entries, thresholds)
                       : 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_balance)
            read_percent(reader, entries[i].value, &thresholds->items[i]);
        else if (text_has(entries[i].value->text, '%'))
            COMPLAIN(reader, entries[i].value,
                     "a balance notifies at amounts, such as 10000, not at percentages");
        else
            read_amount(reader, entries[i].value, 0, MAX_AMOUNT, &thresholds->items[i]);
    }
    if (count)
        qsort(thresholds->items, count, sizeof *thresholds->items, compare_amounts);
    for (size_t i = 1; i < count; i++)
        if (thresholds->items[i] == thresholds->items[i - 1] && thresholds->items[i])
            COMPLAIN(reader, node, "this list has %lu twice", thresholds->items[i]);
}

void read_metering(struct reader *reader, const struct metering_nodes *nodes, struct limit *limit)
{
    read_anchor(reader, nodes->anchor, limit);
    read_record(reader, nodes->record, limit);
    read_ban(reader, nodes->ban, limit);
    read_notify(reader, nodes->notify, limit);
    /* A stored override may give it one at any time. */
    limit->takes_overage = !limit_check_quota(limit);
    limit->is_metered = limit->is_recorded || limit->ban_lengths_ms.count ||
                        limit->thresholds.count || limit->algorithm == &prepaid;
    reader->policy->has_meters |= limit->is_metered || limit->takes_overage;
}

void read_overage(struct reader *reader, const struct node *node, const struct limit *limit,
                  bool is_accounts, struct text *overage)
{
    if (!read_name(reader, node, overage))
        return;
    const char *problem =
        policy_check_overage(reader->policy, reader->scratch, limit, *overage, is_accounts);
    struct limit *payer = (struct limit *)policy_find_limit(reader->policy, *overage);
    if (problem)
        COMPLAIN(reader, node, "%s", problem);
    else if (payer && !text_is(*overage, OVERAGE_REFUSE) && !text_is(*overage, OVERAGE_ALLOW))
        payer->pays_only_overage = true;
}

static const struct entry *find_key(const struct node *node, const char *key)
{
    for (size_t i = 0; node->kind == NODE_MAP && i < node->count; i++)
        if (text_is(node->entries[i].key->text, key))
            return &node->entries[i];
    return NULL;
}

void read_limit_overages(struct reader *reader, const struct node *node)
{
    static const char *const selectors[] = {"routes", "except", "when", "unless", "costs"};
    struct policy *policy = reader->policy;
    for (size_t i = 0; i < policy->limit_count; i++) {
        const struct entry *entry = find_key(node->entries[i].value, "overage");
        read_overage(reader, entry ? entry->value : NULL, &policy->limits[i], false,
                     &policy->limits[i].overage);
    }
    for (size_t i = 0; i < policy->limit_count; i++) {
        for (size_t j = 0; policy->limits[i].pays_only_overage && j < COUNT_OF(selectors); j++) {
            const struct entry *entry = find_key(node->entries[i].value, selectors[j]);
            if (entry)
                COMPLAIN(
                    reader, entry->key,
                    "this balance pays only overages, so `%s` belongs on the limit that names it",
                    selectors[j]);
        }
    }
}
