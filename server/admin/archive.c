/* Recorded usage and events. */
#include "admin/admin.h"

#include "archive/events.h"
#include "archive/report.h"
#include "base/suggest.h"

#include <sodium.h>

#define TOKEN_ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING
/* LMDB's longest key. */
#define MAX_POSITION_BYTES 511

static bool read_page_token(struct arena *arena, struct text token, struct text *position)
{
    unsigned char *bytes = arena_alloc(arena, MAX_POSITION_BYTES);
    position->data = (const char *)bytes;
    return !token.size || sodium_base642bin(bytes, MAX_POSITION_BYTES, token.data, token.size, NULL,
                                            &position->size, NULL, TOKEN_ENCODING) == 0;
}

static struct text write_page_token(struct arena *arena, struct text position)
{
    size_t size = sodium_base64_encoded_len(position.size, TOKEN_ENCODING);
    return text_of(sodium_bin2base64(arena_alloc(arena, size), size,
                                     (const unsigned char *)position.data, position.size,
                                     TOKEN_ENCODING));
}

/* One that is gone, or no longer recorded, may still have totals. */
static bool has_totals(const struct report *report, struct text name)
{
    const struct limit *limit = policy_find_limit(report->policy, name);
    struct ledger_rows rows = {0};
    if (!name.size || (limit && limit->is_recorded))
        return true;
    return ledger_find_totals(report->archive, report->arena,
                              &(struct ledger_query){name, .most = 1}, &rows) ||
           rows.count;
}

static void list_usage(struct rpc *rpc, const struct report *report, struct ledger_query *query)
{
    const struct limit *limit = policy_find_limit(report->policy, query->limit);
    UsagePage page = RATION__V1__USAGE_PAGE__INIT;
    const char *problem;
    if (!has_totals(report, query->limit)) {
        rpc_fail(
            rpc, RPC_NOT_FOUND,
            !limit ? "limit: the policy has no limit %s%s"
            : limit->algorithm == &prepaid
                ? "limit: %s%s is a balance, which has no totals; `ration usage` shows it"
                : "limit: %s%s has no totals; give it `record: true`",
            quoted(&rpc->arena, query->limit),
            limit ? ""
                  : suggestion_among(&report->policy->limits_by_name, query->limit, &rpc->arena));
    } else if ((problem = report_usage(report, query, rpc->engine->service->archiver.paid_until_ms,
                                       &page))) {
        rpc_fail(rpc, RPC_UNAVAILABLE, "the totals cannot be read: %s", problem);
    } else {
        page.next_page_token = to_wire(write_page_token(&rpc->arena, query->position));
        rpc_reply(rpc, &page);
    }
}

void admin_list_usage(struct rpc *rpc)
{
    const Ration__V1__UsageQuery *request = rpc->request;
    struct service *service = rpc->engine->service;
    struct report report = {&service->archiver.archive, rpc->engine->decider.session, &rpc->arena,
                            directory_policy(service->directory)};
    const struct limit *limit = policy_find_limit(report.policy, from_wire(request->limit));
    struct ledger_query query = {limit ? limit->stored_name : from_wire(request->limit),
                                 from_wire(request->holder),
                                 from_wire(request->org),
                                 request->from_ms,
                                 request->to_ms,
                                 .most = admin_page_size(request->page_size)};
    if (!read_page_token(&rpc->arena, from_wire(request->page_token), &query.position))
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "page_token: it is not one that ListUsage gave");
    else if (limit && query.org.size && !limit_counts_by(limit, PER_ORG))
        rpc_fail(rpc, RPC_INVALID_ARGUMENT, "org: the limit %s does not count per org",
                 quoted(&rpc->arena, limit->name));
    else if (!query.position.size && !archiver_catch_up(&service->archiver))
        rpc_fail(rpc, RPC_UNAVAILABLE,
                 "the totals may be incomplete just now; `ration status` says why");
    else
        list_usage(rpc, &report, &query);
}

void admin_list_events(struct rpc *rpc)
{
    const EventQuery *request = rpc->request;
    struct archiver *archiver = &rpc->engine->service->archiver;
    EventPage page = RATION__V1__EVENT_PAGE__INIT;
    size_t most = admin_page_size(request->page_size);
    /* A full page of older ones would come out no different. */
    int error =
        request->latest ? 0 : events_list(&archiver->archive, &rpc->arena, request, most, &page);
    if (!error && page.n_events < most) {
        page = (EventPage){page.base, .incomplete = !archiver_catch_up(archiver)};
        error = events_list(&archiver->archive, &rpc->arena, request, most, &page);
    }
    if (!admin_fails_on_disk(rpc, error))
        rpc_reply(rpc, &page);
}
