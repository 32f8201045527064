/* Where the store gets its time. */
#pragma once

#include "base/timestamp.h"
#include "limit/rate.h"

struct clock {
    bool is_manual; /* for replay: the time is `manual` */
    struct instant manual;
    int64_t steady_offset_ns;
};

/* Starts steady time at `last`, plus the wall-clock time since then if that is positive, and no
 * earlier than `least_steady_ms`. A zeroed `last` starts it at the wall clock. */
void clock_resume(struct clock *clock, struct instant last, uint64_t least_steady_ms);

/* Goes on with the offset that a clock had earlier in this boot, which no wall clock can upset.
 * False, with nothing changed, if that would be before `least_steady_ms`. */
bool clock_continue(struct clock *clock, int64_t steady_offset_ns, uint64_t least_steady_ms);
/* Names the run of the machine on which clock_boot_ns() counts. Empty if it is unknown. */
struct text clock_boot_id(struct arena *arena);

struct instant clock_now(const struct clock *clock);

/* Since the machine started, its sleep included. */
int64_t clock_boot_ns(void);
