/* Which counter a match counts on. That is its own, unless it has none yet and memory is short. The
 * further values of an owner (a holder, an org, or a stranger's network) that takes too much then
 * share one. A value that gets a counter of its own afterwards starts from what that one has used,
 * so moving gains nothing. */
#pragma once

#include "decide/decision.h"

#define MAX_CELLS_PER_MATCH 4

static inline size_t cells_per_match(const struct store_session *session)
{
    return session->memory.is_high || session->memory.has_overflow ? MAX_CELLS_PER_MATCH : 1;
}

/* Names them and its meter's, from `cells` on, and returns how many. */
size_t match_make_cells(const struct decision *decision, struct match *match, struct cell *cells);
/* The same, where `identity` and `values` name the counter in place of its limit and the call. */
size_t match_make_cells_for(const struct decision *decision, struct match *match, uint64_t identity,
                            struct text values, struct cell *cells);
/* The same for a counter whose key is known, and which is not shared. */
size_t match_make_cells_at(const struct decision *decision, struct match *match,
                           const struct counter_key *key, struct cell *cells);
/* Once they have their states, and before it is judged. */
void match_choose_cell(const struct decision *decision, struct match *match);
/* After its cell has been edited. */
void match_finish_cells(const struct decision *decision, struct match *match);

uint32_t limit_tag(const struct limit *limit);
/* Of the values of a holder, or of an org. */
struct label owner_label(const struct store *store, enum account_kind kind, struct text name);
/* Of the values of its holder, or else of its network. */
struct label caller_label(const struct decision *decision);
/* Such as "holder alice" or "network 192.0.0.0/16". */
struct text match_describe_sharers(const struct decision *decision, const struct match *match);
