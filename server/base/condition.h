#pragma once

#include <pthread.h>
#include <stdint.h>

/* As pthread_cond_wait(), for at most this long. */
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t wait_ms);
