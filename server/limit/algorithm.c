#include "limit/algorithm.h"

const struct algorithm *const algorithms[ALGORITHM_COUNT] = {
    &token_bucket, &fixed_window, &sliding_window, &concurrency, &prepaid, &recorded_totals};
