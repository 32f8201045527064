/* One Valkey, or a cluster of three, and the network to it. It stands in for valkey/link.c. */
#pragma once

#include "world.h"

#define MAX_NODES 3

struct fake_valkey {
    unsigned node_count;
    uint64_t latency_ns; /* each way; up to as much again comes on top, by chance */
    int64_t clock_step_ms;
    unsigned lost_replies_per_mille; /* the connection breaks in their place */
    struct fake_node {
        uint64_t paused_until_ns;
        uint64_t down_until_ns;
    } nodes[MAX_NODES];
    uint64_t network_bytes;
};

extern struct fake_valkey fake_valkey;

void fake_valkey_start(unsigned node_count);
void fake_valkey_stop(void);
/* "save", "roll_back" or "empty". */
void fake_node_do(unsigned node, const char *action);
void fake_node_break_connections(unsigned node);

/* From 0 to `bound - 1`. */
uint64_t chance(uint64_t bound);
void chance_seed(uint64_t number);
