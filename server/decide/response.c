#include "decide/response.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/timestamp.h"
#include "base/uuid.h"
#include "decide/apply.h"
#include "decide/cells.h"
#include "decide/receipt.h"

#include <assert.h>

#define STANDARD_HEADERS 8
#define QUOTA_EXCEEDED "https://iana.org/assignments/http-problem-types#quota-exceeded"

static const struct outcome_text {
    uint32_t status;
    enum refusal refusal;
    const char *title;
    const char *detail; /* for the gateway's client */
    const char *limit_reason;
    const char *code; /* of a refusal whose body cannot be replaced */
} outcome_texts[OUTCOME_COUNT] = {
    [OUTCOME(ALLOWED)] = {.status = 200},
    [OUTCOME(RATE_LIMITED)] = {429, REFUSAL_RATE_LIMIT_EXCEEDED, "Too Many Requests",
                               "The rate limit is used up.", .limit_reason = " is used up"},
    [OUTCOME(SUBSCRIPTION_REQUIRED)] = {403, REFUSAL_SUBSCRIPTION_REQUIRED, "Forbidden",
                                        .detail = "This API needs an active, paid subscription."},
    [OUTCOME(UNAUTHENTICATED)] = {401, REFUSAL_UNAUTHENTICATED, "Unauthorized",
                                  .detail = "This API needs a valid key."},
    [OUTCOME(COST_TOO_LARGE)] = {429, REFUSAL_COST_TOO_LARGE, "Too Many Requests",
                                 "This request costs more than the rate limit ever allows at once.",
                                 .limit_reason = " is smaller than the cost"},
    [OUTCOME(FORBIDDEN)] = {403, REFUSAL_FORBIDDEN, "Forbidden",
                            "This key or account may not make this request.",
                            .limit_reason = " has a rate of 0"},
    [OUTCOME(OUT_OF_CREDIT)] = {402, REFUSAL_OUT_OF_CREDIT, "Payment Required",
                                "The prepaid credit is used up.",
                                .limit_reason = " has too little credit"},
    [OUTCOME(INVALID_CALL)] = {400, REFUSAL_COUNT, "Bad Request",
                               .detail = "The request is malformed or too large.",
                               .code = "invalid_request"},
    [OUTCOME(UNAVAILABLE)] = {503, REFUSAL_COUNT, "Service Unavailable",
                              .detail = "The rate limit cannot be checked just now.",
                              .code = "unavailable"},
};

struct rendering {
    const struct decision *decision;
    const struct response_style *style;
    struct arena *arena;
    Decision *reply;
    Header *headers;
    size_t most_headers;
    struct buffer text; /* all the values, one after another */
    size_t value_start;
    struct text request_id;
};

const char *response_detail(Outcome outcome)
{
    return outcome_texts[outcome].detail;
}

static bool sends_own_headers(const struct match *match)
{
    return !match->limit->is_shadow && !match->limit->is_hidden;
}

/* In the standard headers, which know only quotas that come back. */
static bool is_shown(const struct match *match)
{
    return sends_own_headers(match) && match->limit->algorithm != &prepaid;
}

const struct match *response_governing(const struct decision *decision, struct text unit)
{
    const struct match *governing = NULL;
    for (size_t i = 0; i < decision->match_count; i++) {
        const struct match *match = &decision->matches[i];
        if (is_shown(match) && (!unit.size || text_equal(unit, match->limit->unit)) &&
            match_governs(match, governing))
            governing = match;
    }
    return governing;
}

/* What was written since the last value. Growing leaves earlier ones where they are in the arena.
 */
static struct text take_value(struct rendering *rendering)
{
    struct text value = text_skip(buffer_text(&rendering->text), rendering->value_start);
    rendering->value_start = rendering->text.size;
    return value;
}

static void add_header(struct rendering *rendering, struct text name, struct text value)
{
    Decision *reply = rendering->reply;
    assert(reply->n_headers < rendering->most_headers);
    Header *header = &rendering->headers[reply->n_headers];
    *header = (Header){PROTOBUF_C_MESSAGE_INIT(&ration__v1__header__descriptor), to_wire(name),
                       to_wire(value)};
    reply->headers[reply->n_headers++] = header;
}

static void add_number_header(struct rendering *rendering, struct text name, uint64_t number)
{
    buffer_add_number(&rendering->text, number);
    add_header(rendering, name, take_value(rendering));
}

static struct text request_id(struct rendering *rendering)
{
    if (rendering->request_id.size)
        return rendering->request_id;
    const struct decision *decision = rendering->decision;
    struct text given =
        decision->ignores_request_id ? decision->request_id : call_request_id(decision->call);
    if (given.size)
        return rendering->request_id = given;
    char *uuid = arena_alloc(rendering->arena, UUID_BYTES);
    if (decision->answer) { /* so that a repeat gets the same, without its being kept */
        struct text key = {(const char *)&decision->answer->key, sizeof decision->answer->key};
        uuid_write(uuid, hash_text(key, decision->now.wall_ms),
                   hash_text(key, ~decision->now.wall_ms));
    } else {
        uuid_write(uuid, random_number(), random_number());
    }
    return rendering->request_id = (struct text){uuid, UUID_BYTES};
}

static uint64_t reset_value(const struct rendering *rendering, const struct match *match)
{
    uint64_t from_ms = rendering->style->resets_at_timestamp ? rendering->decision->now.wall_ms : 0;
    return seconds_rounded_up(from_ms + match->state.reset_ms);
}

static struct text render_template(struct rendering *rendering, const struct template *template,
                                   const struct match *match)
{
    struct template_values values = {
        .request_id = request_id(rendering),
        .retry_after = seconds_rounded_up(rendering->reply->retry_after_ms),
    };
    if (match) {
        values.name = match->limit->name;
        values.limit = match->state.limit;
        values.remaining = match->state.remaining;
        values.used = values.limit - values.remaining;
        values.reset = reset_value(rendering, match);
    }
    return template_render(template, rendering->arena, &values);
}

static struct text ratelimit_list(struct rendering *rendering, bool is_policy)
{
    const struct decision *decision = rendering->decision;
    struct buffer *out = &rendering->text;
    bool is_draft_12 = rendering->style->is_draft_12;
    for (const struct match *match = decision->matches;
         match < decision->matches + decision->match_count; match++) {
        if (!is_shown(match))
            continue;
        if (out->size > rendering->value_start)
            buffer_add(out, TEXT(", "));
        buffer_add(out, match->limit->header_name);
        buffer_add(out, is_policy ? TEXT(";q=") : is_draft_12 ? TEXT(";a=") : TEXT(";r="));
        buffer_add_number(out, is_policy ? match->state.limit : match->state.remaining);
        if (is_policy && match->rate.is_concurrent) {
            buffer_add(out, TEXT(";qu=\"concurrent-requests\""));
            continue;
        }
        buffer_add(out, is_policy || is_draft_12 ? TEXT(";w=") : TEXT(";t="));
        buffer_add_number(
            out, seconds_rounded_up(is_policy ? match->budget.window_ms : match->state.reset_ms));
    }
    return take_value(rendering);
}

/* If several limits set the same header, the governing one has it. */
static bool owns_header(const struct decision *decision, const struct match *match,
                        struct text name)
{
    for (const struct match *other = decision->matches;
         other < decision->matches + decision->match_count; other++)
        for (size_t i = 0;
             other != match && sends_own_headers(other) && i < other->limit->header_count; i++)
            if (text_equal_folded(other->limit->headers[i].name, name) &&
                (other < match ? !match_governs(match, other) : match_governs(other, match)))
                return false;
    return true;
}

static void add_extra_headers(struct rendering *rendering, const struct match *match)
{
    for (size_t i = 0; sends_own_headers(match) && i < match->limit->header_count; i++) {
        const struct extra_header *extra = &match->limit->headers[i];
        if (owns_header(rendering->decision, match, extra->name))
            add_header(rendering, extra->name, render_template(rendering, &extra->value, match));
    }
}

static void add_limit_headers(struct rendering *rendering, const struct match *governing)
{
    if (rendering->style->headers & 1U << HEADERS_RATELIMIT) {
        add_header(rendering, TEXT("RateLimit-Policy"), ratelimit_list(rendering, true));
        add_header(rendering, TEXT("RateLimit"), ratelimit_list(rendering, false));
    }
    if (rendering->style->headers & 1U << HEADERS_X_RATELIMIT) {
        add_number_header(rendering, TEXT("X-RateLimit-Limit"), governing->state.limit);
        add_number_header(rendering, TEXT("X-RateLimit-Remaining"), governing->state.remaining);
        add_number_header(rendering, TEXT("X-RateLimit-Reset"), reset_value(rendering, governing));
    }
}

static struct text problem_body(struct rendering *rendering, const struct outcome_text *texts)
{
    const struct decision *decision = rendering->decision;
    struct buffer *out = &rendering->text;
    uint32_t status = decision->refusal_status ? decision->refusal_status : texts->status;
    buffer_add_char(out, '{');
    if (texts->status == 429)
        buffer_add_string(out, "\"type\":\"" QUOTA_EXCEEDED "\",");
    buffer_add_string(out, "\"status\":");
    buffer_add_number(out, status);
    buffer_add_string(out, ",\"title\":\"");
    buffer_add_string(out, status == 429 ? "Too Many Requests" : texts->title);
    buffer_add_string(out, "\",\"detail\":\"");
    buffer_add_string(out, texts->detail);
    if (rendering->reply->retry_after_ms) {
        buffer_add_string(out, " Try again in ");
        buffer_add_number(out, seconds_rounded_up(rendering->reply->retry_after_ms));
        buffer_add_string(out, " s.");
    }
    buffer_add_string(out, "\",\"code\":\"");
    buffer_add_string(out,
                      texts->refusal < REFUSAL_COUNT ? refusal_codes[texts->refusal] : texts->code);
    buffer_add_char(out, '"');
    if (decision->refuser && texts->status == 429) {
        const char *separator = ",\"violated-policies\":[";
        for (size_t i = 0; i < decision->match_count; i++) {
            const struct match *match = &decision->matches[i];
            if (!match->state.exceeded || match->state.shadow)
                continue;
            buffer_add_string(out, separator);
            buffer_add(out, match->limit->header_name);
            separator = ",";
        }
        buffer_add_char(out, ']');
    }
    buffer_add_char(out, '}');
    return take_value(rendering);
}

static void add_refusal(struct rendering *rendering, const struct match *subject)
{
    Decision *reply = rendering->reply;
    const struct outcome_text *texts = &outcome_texts[reply->outcome];
    if (reply->retry_after_ms)
        add_number_header(rendering, TEXT("Retry-After"),
                          seconds_rounded_up(reply->retry_after_ms));
    /* RFC 9110 demands a challenge with every 401. */
    if (reply->outcome == OUTCOME(UNAUTHENTICATED))
        add_header(rendering, TEXT("WWW-Authenticate"), TEXT("Bearer"));
    const struct custom_body *custom =
        texts->refusal < REFUSAL_COUNT ? &rendering->style->bodies[texts->refusal] : NULL;
    bool is_custom = custom && custom->content_type.size;
    add_header(rendering, TEXT("Content-Type"),
               is_custom ? custom->content_type : TEXT("application/problem+json"));
    reply->body = to_wire(is_custom ? render_template(rendering, &custom->template, subject)
                                    : problem_body(rendering, texts));
}

static void render_http(struct decision *decision)
{
    size_t most_headers = STANDARD_HEADERS;
    for (size_t i = 0; i < decision->match_count; i++)
        most_headers += decision->matches[i].limit->header_count;
    struct rendering rendering = {
        .decision = decision,
        .style = &decision->policy->response,
        .arena = decision->arena,
        .reply = &decision->reply,
        .headers = arena_alloc(decision->arena, most_headers * sizeof(Header)),
        .most_headers = most_headers,
        .text = {.arena = decision->arena},
    };
    buffer_grow(&rendering.text, 64 * decision->match_count);
    decision->reply.headers =
        (Header **)arena_alloc(decision->arena, most_headers * sizeof(Header *));

    const struct match *governing = response_governing(decision, TEXT(""));
    if (governing)
        add_limit_headers(&rendering, governing);
    for (size_t i = 0; i < decision->match_count; i++)
        add_extra_headers(&rendering, &decision->matches[i]);
    if (rendering.style->headers & 1U << HEADERS_X_REQUEST_ID)
        add_header(&rendering, TEXT("X-Request-Id"), request_id(&rendering));
    if (decision->reply.outcome != OUTCOME(ALLOWED))
        add_refusal(&rendering, decision->refuser ? decision->refuser : governing);
    decision->request_id = rendering.request_id;
}

static struct text reason_of(const struct decision *decision)
{
    if (decision->gate_outcome)
        return text_of(decision->gate_reason);
    if (decision->reply.outcome == OUTCOME(UNAVAILABLE))
        return text_of(decision->transaction.doubt.cause);
    if (!decision->refuser)
        return decision->caller.kind == CALLER_ANONYMOUS
                   ? TEXT("the call has no key")
                   : TEXT("the key is unknown, expired or revoked");
    struct buffer out = {.arena = decision->arena};
    buffer_add_string(&out, "the limit ");
    buffer_add(&out, decision->refuser->limit->header_name);
    const struct meter *meter = decision->refuser->meter;
    buffer_add_string(&out,
                      decision->refuser->rate.is_concurrent && !decision->refuser->rate.count
                          ? " allows no requests in flight"
                      : meter && meter->ban_left_ms && decision->refuser->verdict == VERDICT_WAIT
                          ? " has banned this caller"
                          : outcome_texts[decision->reply.outcome].limit_reason);
    if (decision->refuser->sharing)
        buffer_printf(&out, "; for lack of memory, its budget is shared by %.*s",
                      TEXT_ARG(match_describe_sharers(decision, decision->refuser)));
    return buffer_text(&out);
}

void response_render(struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    const struct plan *plan = caller->terms.own.plan;
    Outcome outcome = decision->reply.outcome;
    decision->reply = (Decision){
        .base = PROTOBUF_C_MESSAGE_INIT(&ration__v1__decision__descriptor),
        .outcome = outcome,
        .status = outcome_texts[outcome].status,
        .retry_after_ms = decision->refuser ? decision->refuser->wait_ms
                          : decision->failure || outcome == OUTCOME(RATE_LIMITED) ? SECOND_MS
                                                                                  : 0,
        .n_limits = decision->match_count,
        .limits = (LimitState **)arena_alloc(decision->arena,
                                             decision->match_count * sizeof(LimitState *)),
        .decided_at_ms = decision->now.wall_ms,
        .holder = to_wire(caller->holder),
        .key_id = to_wire(caller->key_id),
        .plan = to_wire(plan ? plan->name : TEXT("")),
        .org = to_wire(caller->org),
        .reason = to_wire(outcome == OUTCOME(ALLOWED) ? TEXT("") : reason_of(decision)),
        .degraded = decision->is_degraded,
    };
    for (size_t i = 0; i < decision->match_count; i++)
        decision->reply.limits[i] = &decision->matches[i].state;
    if (decision->receipt_key)
        decision->reply.receipt = to_wire(receipt_format(
            decision->arena, decision->decider->session->store, decision->receipt_key));
    if (!decision->call->omit_response)
        render_http(decision);
}

size_t response_most_bytes(const Decision *reply)
{
    size_t size = message_most_overhead(&ration__v1__decision__descriptor) + reply->body.len +
                  reply->holder.len + reply->key_id.len + reply->plan.len + reply->reason.len +
                  reply->org.len + reply->receipt.len;
    for (size_t i = 0; i < reply->n_limits; i++)
        size += message_most_overhead(&ration__v1__limit_state__descriptor) +
                reply->limits[i]->name.len + reply->limits[i]->plan.len;
    for (size_t i = 0; i < reply->n_headers; i++)
        size += message_most_overhead(&ration__v1__header__descriptor) +
                reply->headers[i]->name.len + reply->headers[i]->value.len;
    return size;
}
