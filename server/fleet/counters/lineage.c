/* docs/storage.md has the layout. */
#include "fleet/counters/lineage.h"

#include "base/memory.h"
#include "fleet/counters/spending.h"
#include "fleet/counters/value.h"

#include <assert.h>

/* Older eras are summed up as one, so that a value stays small. */
#define ERAS_KEPT 8
#define ERA_KEPT_MS (7 * DAY_MS)

struct era {
    uint64_t begun_ms;
    uint64_t last_version;
    struct spending spending;
};

struct lineage {
    struct era *eras; /* the oldest first */
    size_t count;
    bool is_summed; /* the first stands for all up to it */
};

/* The parts of a stored lineage. With no `amounts`, the whole cell is of that one era. */
struct outline {
    uint64_t begun_ms;
    uint64_t last_version;
    struct text earlier;
    struct text amounts;
};

static struct outline outline_of(struct state value)
{
    struct text rest = value_lineage(value);
    struct outline outline = {0};
    if (take_varint64(&rest, &outline.begun_ms) && take_varint64(&rest, &outline.last_version) &&
        take_sized(&rest, &outline.earlier))
        outline.amounts = rest;
    else
        outline.last_version = (uint64_t)MAX(value_version(value), 0);
    return outline;
}

static struct lineage read_lineage(struct arena *arena, enum counter_class class,
                                   struct state value)
{
    struct lineage lineage = {0};
    if (!value.bytes.size)
        return lineage;
    struct outline outline = outline_of(value);
    uint64_t is_summed = 0;
    take_integer(&outline.earlier, 1, &is_summed);
    lineage.is_summed = is_summed;
    struct era era;
    while (take_varint64(&outline.earlier, &era.begun_ms) &&
           take_varint64(&outline.earlier, &era.last_version) &&
           spending_take(arena, &outline.earlier, &era.spending))
        *ARENA_PUSH(arena, lineage.eras, lineage.count) = era;
    era = (struct era){outline.begun_ms, .last_version = outline.last_version};
    if (!spending_take(arena, &outline.amounts, &era.spending))
        era.spending = spending_of(arena, class, value_open(value, 0));
    *ARENA_PUSH(arena, lineage.eras, lineage.count) = era;
    return lineage;
}

static struct text write_lineage(struct arena *arena, const struct lineage *lineage)
{
    assert(lineage->eras);
    const struct era *last = &lineage->eras[lineage->count - 1];
    struct buffer earlier = {.arena = arena}, out = earlier;
    buffer_add_char(&earlier, (char)lineage->is_summed);
    for (const struct era *era = lineage->eras; era < last; era++) {
        buffer_add_varint(&earlier, era->begun_ms);
        buffer_add_varint(&earlier, era->last_version);
        spending_write(&earlier, era->spending);
    }
    buffer_add_varint(&out, last->begun_ms);
    buffer_add_varint(&out, last->last_version);
    buffer_add_sized(&out, buffer_text(&earlier));
    spending_write(&out, last->spending);
    return buffer_text(&out);
}

/* Makes one era of those that began by then. */
static void sum_up(struct arena *arena, struct lineage *lineage, uint64_t until_ms)
{
    struct era sum = {.begun_ms = until_ms};
    size_t count = 0;
    for (; count < lineage->count && lineage->eras[count].begun_ms <= until_ms; count++) {
        sum.last_version = MAX(sum.last_version, lineage->eras[count].last_version);
        spending_add(arena, &sum.spending, lineage->eras[count].spending, 1);
    }
    if (!count)
        return;
    lineage->eras[0] = sum;
    memmove(lineage->eras + 1, lineage->eras + count, (lineage->count - count) * sizeof sum);
    lineage->count -= count - 1;
    lineage->is_summed = true;
}

static void shorten(struct arena *arena, struct lineage *lineage, struct spending cell,
                    uint64_t wall_ms)
{
    size_t last = lineage->count - MIN(lineage->count, ERAS_KEPT);
    while (last + 2 < lineage->count && lineage->eras[last + 2].begun_ms + ERA_KEPT_MS < wall_ms)
        last++;
    if (!last)
        return;
    sum_up(arena, lineage, lineage->eras[last].begun_ms);
    spending_keep(&lineage->eras->spending, cell, true);
}

/* Totals that have all left their cell keep their lineage for a replica that comes late. */
static struct state make(struct arena *arena, double version, struct text lineage,
                         struct state cell, uint64_t kept_until_ms, struct instant now)
{
    return value_make_with_lineage(arena, version, lineage, cell,
                                   MAX(kept_until_ms, now.steady_ms + ERA_KEPT_MS));
}

struct state lineage_extend(struct arena *arena, enum counter_class class, struct state known,
                            struct state made, uint64_t era_ms, struct instant now)
{
    struct state cell = value_open(made, 0);
    struct outline outline = outline_of(known);
    if (!known.bytes.size || (!outline.amounts.size && outline.begun_ms >= era_ms)) {
        char only[MAX_VARINT_BYTES];
        char *end = put_varint(only, MAX(outline.begun_ms, era_ms));
        return value_make_with_lineage(arena, value_version(made),
                                       (struct text){only, (size_t)(end - only)}, cell,
                                       made.expires_ms);
    }
    struct lineage lineage = read_lineage(arena, class, known);
    if (outline.begun_ms < era_ms)
        *ARENA_PUSH(arena, lineage.eras, lineage.count) = (struct era){.begun_ms = era_ms};
    struct era *era = &lineage.eras[lineage.count - 1];
    struct spending after = spending_of(arena, class, cell);
    era->last_version = (uint64_t)value_version(made);
    spending_add(arena, &era->spending, after, 1);
    spending_add(arena, &era->spending, spending_of(arena, class, value_open(known, 0)), -1);
    spending_keep(&era->spending, after, false);
    shorten(arena, &lineage, after, now.wall_ms);
    return make(arena, value_version(made), write_lineage(arena, &lineage), cell, made.expires_ms,
                now);
}

bool lineage_continues(struct state value, struct state other)
{
    struct outline later = outline_of(value), first = outline_of(other);
    return !other.bytes.size ||
           (later.begun_ms == first.begun_ms && later.last_version >= first.last_version &&
            text_equal(later.earlier, first.earlier));
}

/* On a hot value, two rivals may have tried the same version, so the amounts are compared too. */
bool lineage_ends_era_with(struct arena *arena, enum counter_class class, struct state value,
                           struct state made)
{
    struct lineage found = read_lineage(arena, class, value),
                   own = read_lineage(arena, class, made);
    assert(own.eras);
    const struct era *wanted = &own.eras[own.count - 1];
    for (size_t i = 0; i < found.count; i++) {
        if (found.eras[i].begun_ms != wanted->begun_ms ||
            found.eras[i].last_version != wanted->last_version)
            continue;
        struct buffer theirs = {.arena = arena}, ours = theirs;
        spending_write(&theirs, found.eras[i].spending);
        spending_write(&ours, wanted->spending);
        return text_equal(buffer_text(&theirs), buffer_text(&ours));
    }
    return false;
}

/* So that their eras can be compared. False if that hides whether `present` has all of `own`. */
static bool sum_up_alike(struct arena *arena, struct lineage *present, struct lineage *own)
{
    assert(own->eras);
    if (own->is_summed && !(present->is_summed && present->eras->begun_ms > own->eras->begun_ms)) {
        sum_up(arena, present, own->eras->begun_ms);
    } else if (present->is_summed) {
        bool is_too_old = own->eras[own->count - 1].begun_ms < present->eras->begun_ms;
        sum_up(arena, own, present->eras->begun_ms);
        return !is_too_old;
    }
    return true;
}

/* Sets `lost` to what `own` adds to `present`. */
static struct lineage unite(struct arena *arena, struct lineage present, struct lineage own,
                            struct lost_spending *lost, struct joined *joined)
{
    struct lineage all = {.is_summed = present.is_summed || own.is_summed};
    const struct era none = {.begun_ms = UINT64_MAX};
    bool is_ahead = false;
    for (size_t i = 0, j = 0; i < present.count || j < own.count;) {
        uint64_t begun_ms = MIN(i < present.count ? present.eras[i].begun_ms : UINT64_MAX,
                                j < own.count ? own.eras[j].begun_ms : UINT64_MAX);
        const struct era *theirs =
            i < present.count && present.eras[i].begun_ms == begun_ms ? &present.eras[i++] : &none;
        const struct era *ours =
            j < own.count && own.eras[j].begun_ms == begun_ms ? &own.eras[j++] : &none;
        bool is_news = ours->last_version > theirs->last_version;
        *ARENA_PUSH(arena, all.eras, all.count) = is_news ? *ours : *theirs;
        spending_add(arena, &lost->counted, theirs->spending, 1);
        is_ahead |= theirs->last_version > ours->last_version;
        joined->has_news |= is_news;
        if (!is_news)
            continue;
        struct spending beyond = {0};
        spending_add(arena, &beyond, ours->spending, 1);
        spending_add(arena, &beyond, theirs->spending, -1);
        /* The others have gone to the archive. */
        spending_keep(&beyond, ours->spending, false);
        spending_add(arena, &lost->amounts, beyond, 1);
    }
    joined->has_forked = joined->has_news && is_ahead;
    return all;
}

struct joined lineage_join(struct arena *arena, enum counter_class class, struct state present,
                           struct state own, double version, struct instant now)
{
    struct lineage theirs = read_lineage(arena, class, present),
                   ours = read_lineage(arena, class, own);
    struct lost_spending lost = {value_open(own, 0),
                                 .since_ms = now.wall_ms - MIN(now.wall_ms, ERA_KEPT_MS)};
    lost.is_partial = !sum_up_alike(arena, &theirs, &ours);
    struct joined joined = {0};
    struct lineage all = unite(arena, theirs, ours, &lost, &joined);
    struct state cell = joined.has_news ? lost.source : value_open(present, 0);
    if (joined.has_forked)
        cell = spending_restore(arena, class, value_open(present, 0), &lost, now.wall_ms);
    joined.is_partial = lost.is_partial;
    joined.value = make(arena, version, write_lineage(arena, &all), cell, cell.expires_ms, now);
    return joined;
}
