/* Which writes a balance or a counter's totals contains. Pure.
 *
 * When Valkey loses data, a value's history forks, and the newer branch lacks what the other has.
 * So a new era begins whenever that may have happened. Within one, a value's writes form one line.
 * A value carries, for each era, its last write and what that era has added. Two values are joined
 * by taking the longer line of each era, which counts each write once, in any order. */
#pragma once

#include "base/arena.h"
#include "base/timestamp.h"
#include "limit/algorithm.h"
#include "store/counter.h"

/* In place of a limit's tag: the value is kept with the balances, but is none. Its newest wins. */
#define MARK_TAG 1

static inline bool label_has_lineage(const struct label *label)
{
    return label_is_in_ledger(label) &&
           (label->class == COUNTER_TOTALS || label->limit != MARK_TAG);
}

/* `made`, a write on top of `known` in that era, with its lineage. */
struct state lineage_extend(struct arena *arena, enum counter_class class, struct state known,
                            struct state made, uint64_t era_ms, struct instant now);

/* Whether it is plain that `value` has all of `other`. It takes no memory. */
bool lineage_continues(struct state value, struct state other);

/* Whether the write that made `made` is the last of its era in `value`. */
bool lineage_ends_era_with(struct arena *arena, enum counter_class class, struct state value,
                           struct state made);

struct joined {
    struct state value;
    bool has_news;   /* for `present` */
    bool has_forked; /* each had writes that the other lacked */
    bool is_partial; /* it may lack some of `own` */
};

/* A value with the writes of both, under that version. `present` may be missing. */
struct joined lineage_join(struct arena *arena, enum counter_class class, struct state present,
                           struct state own, double version, struct instant now);
