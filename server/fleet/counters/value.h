/* A cell as Valkey keeps it: with a version, which each write raises, and a lifetime, which does
 * not shrink when a counter is reset. So if Valkey has an older value than a replica knows, or
 * none, it has lost the newer one. A long counter is kept in pages, so that a charge writes only
 * its end. docs/storage.md has the layout.
 *
 * Here a value is a state: it expires when it may be swept, and its bytes are its version, how much
 * earlier the cell expires, its lineage if it has one, and the cell's. Zeroed, it is missing. */
#pragma once

#include "fleet/membership/fleet.h"

/* Versions are doubles, since the scripts know no other numbers. Those of 0.1.0 lie between these.
 */
#define VERSION_BYTES 8
#define NO_VERSION (-2.0)
#define FIRST_VERSION 2.0

#define PAGE_BYTES 52
#define PAGE_NUMBER_BYTES 2

/* Each lane's values are the fields of one hash for each area. With a key for each, a script would
 * need a command for each, and cost Valkey twice the time. */
#define HASH_COUNT (AREA_COUNT * LANE_COUNT)
unsigned value_lane(const struct counter_key *key);
unsigned value_hash(const struct cell *cell);
void request_add_hash(struct request *request, unsigned hash);

/* Whether a replica's beacon, as Valkey has it, is that one or a later one. */
static inline bool beacon_reaches(struct text beacon, uint64_t number)
{
    return beacon.size >= VERSION_BYTES && load_double(beacon.data) >= (double)number;
}

double value_version(struct state value);
/* The cell in it, unless that has expired. */
struct state value_open(struct state value, uint64_t steady_ms);
struct state value_make(struct arena *arena, double version, struct state cell,
                        uint64_t kept_until_ms);
/* Only balances and totals have one; see lineage.h. */
struct text value_lineage(struct state value);
struct state value_make_with_lineage(struct arena *arena, double version, struct text lineage,
                                     struct state cell, uint64_t kept_until_ms);

size_t value_page_count(struct state value, enum counter_class class);
/* The first `count` pages. */
struct text value_pages(struct state value, size_t count);

/* What the cell's own field holds. */
struct value_head {
    double version;
    uint64_t kept_until_ms;
    unsigned tag; /* its limit's, with a bit for having an owner */
    size_t page_count;
    uint32_t checksum; /* of the pages */
    uint64_t earlier_ms;
    struct text lineage;
    struct text tail;
};

void value_write_head(struct buffer *out, struct state value, const struct label *label);
/* Borrows the bytes, which may be empty or start with a turn. False if they are no head. */
bool value_read_head(struct text bytes, struct value_head *head);
/* False if they are not its pages. */
bool value_assemble(struct arena *arena, const struct value_head *head, struct text pages,
                    struct state *value);

/* Keeps it as the last one known, if it is that and there is room. The ledger and the events always
 * have room, and are kept on disk too. The ledger's keep any charges that the new one lacks. Any
 * thread. */
void value_remember(struct fleet *fleet, const struct cell *cell, struct state value);
/* Once the archive has it. */
void value_forget_event(struct fleet *fleet, const struct counter_key *key);
