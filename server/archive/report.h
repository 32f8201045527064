/* What the ledger's rows and their cells say together. For a session with no loop. These return why
 * they failed, or NULL. */
#pragma once

#include "archive/closing.h"
#include "manage/impact.h"

struct report {
    struct archive *archive;
    struct store_session *session;
    struct arena *arena;
    const struct policy *policy;
};

typedef Ration__V1__UsagePage UsagePage;

/* One page. It ends the totals that it finds over; see closing_start. */
const char *report_usage(const struct report *report, struct ledger_query *query,
                         uint64_t paid_until_ms, UsagePage *page);
UsageRow *report_total(const struct report *report, struct text subject, const struct total *total);

/* The balances other than 0 whose limits the report's policy does not have. The report comes with
 * no session. */
const char *report_orphaned_balances(struct report *report, struct store *store,
                                     const struct directory *directory, struct findings *findings);
