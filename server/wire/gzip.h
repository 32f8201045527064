/* Compressed requests, which some Connect clients send by default. */
#pragma once

#include "base/buffer.h"

/* Whether `bytes` are one whole gzip stream. It stops once `out` has more than `max_bytes`. */
bool gunzip(struct text bytes, size_t max_bytes, struct buffer *out);
