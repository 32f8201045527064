/* What names a stored value, what it is for, and whose memory it takes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* 96 bits of a keyed hash. Among 100 million counters, the odds of any collision are 1 in 10^13. */
struct counter_key {
    uint8_t bytes[12];
};

/* The key of a cell that goes with a counter. It lies beside that one in every store. */
enum companion {
    COMPANION_TOTALS = 1,
    COMPANION_NOTICE,
    COMPANION_BAN,
};

static inline void counter_key_make_companion(struct counter_key *key, enum companion which)
{
    key->bytes[1] ^= (uint8_t)which;
}

static inline struct counter_key counter_key_companion(const struct counter_key *key,
                                                       enum companion which)
{
    struct counter_key companion = *key;
    counter_key_make_companion(&companion, which);
    return companion;
}

/* What a cell is for. */
enum cell_role {
    ROLE_COUNTER, /* an algorithm's state */
    ROLE_ANSWER,  /* remembered for an idempotency key, and written once */
    ROLE_RECEIPT, /* see decide/receipt.h */
    ROLE_EVENT,   /* made by transaction_add_event, and waits to be listed and removed */
};

/* Each is kept apart, so that it can be listed without reading the others. */
enum store_area {
    AREA_COUNTERS,
    AREA_LEDGER, /* balances and totals, which are never dropped or shared */
    AREA_EVENTS,
    AREA_BRIEF, /* what expires within seconds, and is cleared as soon */
    AREA_COUNT,
};

/* Each has its own share of memory, so none can crowd out another. */
enum memory_pool {
    POOL_SHARED, /* the policy bounds their number */
    POOL_HOLDER,
    POOL_STRANGER,
    POOL_RECEIPT,
    POOL_OVERFLOW, /* the last whose values have owners */
    POOL_CLOSED_RECEIPT,
    POOL_ANSWER,
    POOL_CORRECTION,
    POOL_BRIEF_ANSWER,
    POOL_BRIEF_CORRECTION,
    POOL_BALANCE,
    POOL_EVENT,
    POOL_COUNT,
};

struct pool_traits {
    const char *name;    /* in metrics */
    unsigned sixteenths; /* of the cap on memory; with none, there is always room */
    bool is_borrowed;    /* from what the others leave unused */
};

extern const struct pool_traits pool_traits[POOL_COUNT];

/* The values are stored: add new ones at the end, up to 16 in all. */
enum counter_class {
    COUNTER_SHARED,
    COUNTER_HOLDER,
    COUNTER_STRANGER,
    COUNTER_ANSWER,
    COUNTER_BALANCE,
    COUNTER_EVENT,
    COUNTER_HOLDERS_VALUE, /* of a key, address, path or attribute, of which its owner can bring
                              more */
    COUNTER_NETWORKS_VALUE,
    COUNTER_OVERFLOW, /* stands in for an owner's values that have no room */
    COUNTER_CORRECTION,
    COUNTER_BRIEF_ANSWER,
    COUNTER_BRIEF_CORRECTION,
    COUNTER_HOLDERS_RECEIPT,
    COUNTER_STRANGERS_RECEIPT,
    COUNTER_CLOSED_RECEIPT, /* or one that nobody is expected to settle; the only class that a value
                               moves to */
    COUNTER_TOTALS,
    COUNTER_CLASSES,
};

struct class_traits {
    enum cell_role role;
    enum store_area area;
    enum memory_pool pool;
    bool has_owner;
};

extern const struct class_traits class_traits[COUNTER_CLASSES];

/* The size of a closed receipt's state, which never changes again. */
#define CLOSED_RECEIPT_BYTES 1

#define LIMIT_TAGS 1024
#define OWNER_BYTES 5
/* An owner's low bits are a hash of the wider network that it is in, if it is a network. */
#define WIDER_OWNER_BITS 16

/* What a store knows of a value beside its key, which says nothing. */
struct label {
    enum counter_class class;
    uint32_t limit; /* a hash of its limit, below LIMIT_TAGS; 0 if it has none or that is unknown */
    uint64_t owner; /* a hash of who is to answer for its memory, if its class has one */
};

static inline const struct class_traits *label_traits(const struct label *label)
{
    return &class_traits[label->class];
}

static inline bool label_is_in_ledger(const struct label *label)
{
    return label_traits(label)->area == AREA_LEDGER;
}

/* Who shares a budget for lack of memory, from the fewest up. */
enum sharing {
    SHARING_NONE,
    SHARING_OWNER,
    SHARING_WIDER_OWNER,
    SHARING_ALL,
};

/* Which counters to remove: those of these limits and, unless that is 0, of this owner. */
struct purge {
    uint64_t owner;
    bool limits[LIMIT_TAGS];
};
