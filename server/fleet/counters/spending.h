/* What some writes have added to a balance, or to each of a counter's totals. Pure. */
#pragma once

#include "base/buffer.h"
#include "limit/algorithm.h"
#include "store/counter.h"

enum spent_amount {
    SPENT_USED,
    SPENT_PREPAID,
    SPENT_BEYOND,
    SPENT_RECEIPTS,
    SPENT_AMOUNTS,
};

struct spent {
    /* They name the total. For a balance, both are 0. */
    uint64_t start_ms;
    uint64_t opened_ms;
    int64_t amounts[SPENT_AMOUNTS];
};

/* Zeroed, it is empty. */
struct spending {
    struct spent *items;
    size_t count;
};

/* All that a cell has. */
struct spending spending_of(struct arena *arena, enum counter_class class, struct state cell);
/* NULL if it has nothing of that total. */
struct spent *spending_find(struct spending spending, const struct spent *wanted);
/* `sign` is 1 or -1. */
void spending_add(struct arena *arena, struct spending *sum, struct spending more, int sign);
/* Drops the totals that `others` lacks or, if `by_window`, those whose windows it lacks. */
void spending_keep(struct spending *spending, struct spending others, bool by_window);

void spending_write(struct buffer *out, struct spending spending);
bool spending_take(struct arena *arena, struct text *rest, struct spending *spending);

/* Writes that one state of a cell has, and another lacks. */
struct lost_spending {
    struct state source; /* the cell that has them */
    struct spending amounts;
    struct spending counted; /* the totals that the other has had, even if they have left it */
    uint64_t since_ms;       /* a window that ended earlier may be archived under any name */
    bool is_partial;         /* set if some could not be added without risk of counting twice */
};

/* The cell, with them added. */
struct state spending_restore(struct arena *arena, enum counter_class class, struct state cell,
                              struct lost_spending *lost, uint64_t wall_ms);
