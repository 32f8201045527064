/* What a Consume met and charged, kept so that it can be settled. A caller knows it by the key of
 * its cell, with a signature, so a forged one never reaches the store. */
#pragma once

#include "decide/recording.h"

/* What a receipt keeps of a match's meter, and of its rate's anchor. */
struct receipt_meter {
    enum overage overage; /* of a balance, whether it pays one */
    uint64_t payer;       /* its limit's identity */
    uint64_t paid;
    struct text subject;
    struct text org;
    struct recorded_parts parts;
};

struct receipt_entry {
    uint64_t identity; /* of its limit */
    struct counter_key key;
    struct label label; /* without the limit's tag */
    struct rate rate;   /* without a zone */
    uint64_t charged;
    struct receipt_meter *meter; /* may be NULL */
};

struct receipt {
    struct label label;
    uint64_t charged_at_ms; /* wall time */
    uint64_t lifetime_ms;
    struct text holder; /* both only if it has met a limit of its org */
    struct text org;
    struct receipt_entry *entries;
    size_t count;
};

#define CLOSED_RECEIPT TEXT("\xFF")

/* False if it is closed, or there is none. */
bool receipt_read(struct arena *arena, struct text bytes, struct receipt *receipt);
struct text receipt_write(struct arena *arena, const struct receipt *receipt);

struct text receipt_format(struct arena *arena, const struct store *store,
                           const struct counter_key *key);
/* False unless this store gave it out. */
bool receipt_parse(const struct store *store, struct text text, struct counter_key *key);

/* The bytes that counter_key_beside makes up. */
static inline uint64_t receipt_slot_id(const struct counter_key *key)
{
    return load_integer(key->bytes + 1, SLOT_ID_BYTES);
}

/* For a Consume whose matches have their cells: sets its `receipt` if it is to get one. False if it
 * needs one, and its caller has too many. */
bool receipt_make_cell(struct decision *decision, struct cell *cell);
/* Once it is applied, and allowed. */
void receipt_issue(struct decision *decision);
