/* The commands that look at a running server: status, check, consume, settle, explain, usage,
 * reset, activity and top. */
#include "cli/remote.h"
#include "cli/reports.h"

#include "base/memory.h"
#include "base/timestamp.h"
#include "cli/times.h"
#include "decide/call.h"
#include "decide/settlement.h"
#include "policy/rate_text.h"

static const struct flag caller_flags[] = {
    {"holder", "NAME", "the holder, which may also be the first word", false},
    {"key-id", "ID", "which of the holder's keys", false},
    {"ip", "ADDR", "the client's address", false},
    {0},
};
static const struct flag call_flags[] = {
    {"api-key", "KEY", "a key to look up", true},
    {"org", "NAME", "the org, as a gateway would give it", false},
    {"plan", "NAME", "the plan, likewise", false},
    {"host", "HOST", "the request's host", false},
    {"method", "METHOD", "the request's method", false},
    {"path", "PATH", "the request's path", false},
    {"attribute", "NAME=VALUE", "may be repeated", false},
    {0},
};
static const struct flag decision_flags[] = {
    {"subscription", "STATUS", "the status, as a gateway would give it", false},
    {"invalid-key", NULL, "the gateway could not authenticate the key", false},
    {"cost", "UNIT=N", "may be repeated", false},
    {"request-id", "ID", "the request's id", false},
    {0},
};
static const struct flag settle_flags[] = {
    {"cost", "UNIT=N", "the request's total; may be repeated", false},
    {"keep-open", NULL, "it is still running", false},
    {"release", NULL, "only free its slots", false},
    {0},
};
static const struct flag limit_flag[] = {{"limit", "NAME", "only this limit", false}, {0}};
static const struct flag activity_flags[] = {
    {"org", "NAME", "an org's holders, and what each has spent of its budgets", false},
    {"request-id", "ID", "find the refusal of one request", false},
    {0}};
static const struct flag count_flag[] = {{"count", "N", "how many callers (20)", false}, {0}};
static const struct flag span_flags[] = {
    {"since", "TIME", "such as 30m, 2d, 14:00 or 2027-01-02T14:00Z (1h)", false},
    {"until", "TIME", "likewise (now)", false},
    {"at", "TIME", "five minutes either side of this", false},
    {0},
};

static ProtobufCBinaryData holder_of(const struct arguments *arguments)
{
    return arguments->operand_count ? to_wire(text_of(arguments->operands[0]))
                                    : flag_wire(arguments, "holder");
}

/* NULL after a usage error. */
static Call *read_call(const struct arguments *arguments)
{
    struct arena *arena = arguments->arena;
    Call *call = message_new(arena, &DESCRIPTOR_OF(call));
    call->holder = holder_of(arguments);
    call->api_key = flag_wire(arguments, "api-key");
    call->key_id = flag_wire(arguments, "key-id");
    call->org = flag_wire(arguments, "org");
    call->plan = flag_wire(arguments, "plan");
    call->subscription = flag_wire(arguments, "subscription");
    call->invalid_key = flag_value(arguments, "invalid-key", NULL) != NULL;
    call->ip = flag_wire(arguments, "ip");
    call->host = flag_wire(arguments, "host");
    call->method = flag_wire(arguments, "method");
    call->path = flag_wire(arguments, "path");
    call->request_id = flag_wire(arguments, "request-id");
    struct text name, value;
    for (size_t cursor = 0; flag_next_pair(arguments, "attribute", &cursor, &name, &value);)
        call_add_attribute(arena, call, name, value);
    for (size_t cursor = 0; flag_next_pair(arguments, "cost", &cursor, &name, &value);) {
        uint64_t amount;
        if (amount_parse(value, &amount)) {
            usage_error(arguments, "--cost takes UNIT=N, such as tokens=800");
            return NULL;
        }
        call_add_cost(arena, call, name, amount);
    }
    return call;
}

static enum exit_code run_call(const struct arguments *arguments, const char *method,
                               const struct presenter *presenter)
{
    const Call *call = read_call(arguments);
    return call ? remote_run(arguments, method, call, presenter) : EXIT_USAGE;
}

static enum exit_code run_check(const struct arguments *arguments)
{
    return run_call(arguments, "Check", &decision_report);
}

static enum exit_code run_consume(const struct arguments *arguments)
{
    return run_call(arguments, "Consume", &decision_report);
}

static enum exit_code run_settle(const struct arguments *arguments)
{
    const Call *call = read_call(arguments);
    if (!call)
        return EXIT_USAGE;
    Settlement request = RATION__V1__SETTLEMENT__INIT;
    request.receipt = to_wire(text_of(arguments->operands[0]));
    request.keep_open = flag_value(arguments, "keep-open", NULL) != NULL;
    request.release = flag_value(arguments, "release", NULL) != NULL;
    request.cost = call->cost;
    request.n_cost = call->n_cost;
    return remote_run(arguments, "Settle", &request,
                      request.keep_open || request.release ? &left_open_report : &settled_report);
}

static enum exit_code run_explain(const struct arguments *arguments)
{
    return run_call(arguments, "Explain", &explanation_report);
}

static enum exit_code run_on_budgets(const struct arguments *arguments, const char *method,
                                     const struct presenter *presenter)
{
    Ration__V1__UsageRequest request = RATION__V1__USAGE_REQUEST__INIT;
    request.caller = read_call(arguments);
    request.limit = flag_wire(arguments, "limit");
    return remote_run(arguments, method, &request, presenter);
}

static enum exit_code run_usage(const struct arguments *arguments)
{
    return run_on_budgets(arguments, "GetUsage", &usage_report);
}

static enum exit_code run_reset(const struct arguments *arguments)
{
    return run_on_budgets(arguments, "Reset", &reset_report);
}

static enum exit_code run_on_activity(const struct arguments *arguments, const char *method,
                                      const struct presenter *presenter)
{
    Ration__V1__ActivityRequest request = RATION__V1__ACTIVITY_REQUEST__INIT;
    request.holder = holder_of(arguments);
    request.key_id = flag_wire(arguments, "key-id");
    request.ip = flag_wire(arguments, "ip");
    request.org = flag_wire(arguments, "org");
    request.request_id = flag_wire(arguments, "request-id");
    uint64_t at_ms = 0, count = 0;
    if (!flag_time(arguments, "since", &request.from_ms) ||
        !flag_time(arguments, "until", &request.to_ms) || !flag_time(arguments, "at", &at_ms) ||
        !flag_number(arguments, "count", 1, 1000, &count))
        return EXIT_USAGE;
    if (at_ms > AROUND_MS) {
        request.from_ms = at_ms - AROUND_MS;
        request.to_ms = at_ms + AROUND_MS;
    }
    request.count = (uint32_t)count;
    return remote_run(arguments, method, &request, presenter);
}

static enum exit_code run_activity(const struct arguments *arguments)
{
    return run_on_activity(arguments, "GetActivity",
                           flag_value(arguments, "request-id", NULL) ? &refusal_report
                                                                     : &activity_report);
}

static enum exit_code run_top(const struct arguments *arguments)
{
    return run_on_activity(arguments, "GetTop", &top_report);
}

static enum exit_code run_status(const struct arguments *arguments)
{
    return remote_run(arguments, "GetStatus", &(Ration__V1__Empty)RATION__V1__EMPTY__INIT,
                      &status_report);
}

#define EXITS_REFUSED "Exits with 3 if the call is refused.\n\nExample:\n  ration "
#define CALL_FLAGS                                             \
    {                                                          \
        caller_flags, call_flags, decision_flags, remote_flags \
    }

const struct command inspect_commands[] = {
    {"status",
     NULL,
     0,
     0,
     "Show whether a server is healthy",
     "Exits with 1 if there is an alarm, and with 5 if there is no answer.",
     {remote_flags},
     run_status},
    {"check", "[HOLDER]", 0, 1, "Ask whether a call would pass, charging nothing",
     EXITS_REFUSED "check alice --path /v1/items", CALL_FLAGS, run_check},
    {"consume", "[HOLDER]", 0, 1, "Make a call, as a gateway would",
     EXITS_REFUSED "consume alice --cost tokens=800", CALL_FLAGS, run_consume},
    {"settle",
     "RECEIPT",
     1,
     1,
     "Report a request's true cost, and free its slots",
     "Exits with 4 if the receipt is unknown.\n\nExample:\n  ration settle RECEIPT --cost "
     "tokens=412",
     {settle_flags, remote_flags},
     run_settle},
    {"explain", "[HOLDER]", 0, 1, "Show which limits a call meets, with which numbers, and why",
     "It charges nothing. " EXITS_REFUSED "explain alice --method POST --path /v1/runs", CALL_FLAGS,
     run_explain},
    {"usage",
     "[HOLDER]",
     0,
     1,
     "Show all of a caller's budgets now",
     "The caller is a holder, or else --api-key, --org or --ip.",
     {caller_flags, call_flags, limit_flag, remote_flags},
     run_usage},
    {"reset",
     "[HOLDER]",
     0,
     1,
     "Make one caller's budgets whole, and lift its bans",
     "The caller is a holder, or else --api-key, --org or --ip. Budgets that it shares with\n"
     "others, such as its org's, stay as they are, and so do balances and recorded totals. It\n"
     "lifts bans. With --limit and the values that it counts by, it resets any one counter.\n\n"
     "Example:\n  ration reset --limit logins --attribute user=alice",
     {caller_flags, call_flags, limit_flag, remote_flags},
     run_reset},
    {"activity",
     "[HOLDER]",
     0,
     1,
     "Show a caller's allowed and refused calls by minute",
     "With no caller, it shows the totals. Times are local.\n\nExample:\n  ration activity alice "
     "--at 14:03",
     {caller_flags, activity_flags, span_flags, remote_flags},
     run_activity},
    {"top",
     NULL,
     0,
     0,
     "List the most refused callers",
     NULL,
     {span_flags, count_flag, remote_flags},
     run_top},
    {0},
};
