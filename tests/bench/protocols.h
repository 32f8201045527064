/* The protocols that the load speaks. They are written by hand so that the load is never the slower
 * side, and they check the answers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One connection's state. */
struct dialogue {
    uint32_t next_stream;
    uint32_t unacknowledged;
    uint32_t data_stream; /* of the last DATA frame, since a reply may take several */
    bool owes_settings_ack;
    bool has_failed; /* the call that ended last */
    uint64_t answered;
};

struct protocol {
    const char *name;
    char *(*write)(char *out, struct dialogue *dialogue);
    /* Returns the size of the first whole message, or 0. If that ends a call, it sets `*call` to
     * which of the connection's calls that is. */
    size_t (*read)(struct dialogue *dialogue, const char *bytes, size_t size, uint64_t *call);
    unsigned decisions;
};

extern struct traffic {
    uint64_t holder_count;
    uint64_t next_holder;
    bool is_random;
    const char *script_sha;
    uint64_t refusals;
    bool may_fail;
} traffic;

const struct protocol *protocol_named(const char *name);

_Noreturn void die(const char *message);
/* For gRPC. Returns the end of what it wrote. */
char *put_cancel(char *out, uint64_t call);
