#include "base/condition.h"

#include <time.h>

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t wait_ms)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    uint64_t end_ns = (uint64_t)until.tv_nsec + wait_ms * 1000000;
    until = (struct timespec){until.tv_sec + (time_t)(end_ns / 1000000000),
                              (long)(end_ns % 1000000000)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
