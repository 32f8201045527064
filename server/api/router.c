#include "api/router.h"

#include "admin/admin.h"
#include "api/methods.h"
#include "envoy/envoy.h"
#include "gateway/forward_auth.h"
#include "gateway/request_end.h"
#include "rpc/connect.h"

struct page {
    const char *path;
    void (*handle)(struct exchange *exchange);
    enum access access;
    /* Here Authorization belongs to the gateway's client. */
    bool is_forward_auth;
};

static void answer_readiness(struct exchange *exchange)
{
    bool is_ready = !exchange->rpc.engine->service->is_stopping;
    exchange_respond(exchange, is_ready ? 200 : 503, "text/plain",
                     is_ready ? TEXT("ready\n") : TEXT("stopping\n"));
}

/* As envoyproxy/ratelimit answers. */
static void answer_health_check(struct exchange *exchange)
{
    bool is_ready = !exchange->rpc.engine->service->is_stopping;
    exchange_respond(exchange, is_ready ? 200 : 500, "text/plain",
                     is_ready ? TEXT("OK") : TEXT(""));
}

static const struct page gateway_pages[] = {
    {"/v1/auth", forward_auth_handle, ACCESS_GATEWAY, true},
    {"/v1/auth/logged", forward_auth_handle_logged, ACCESS_GATEWAY, true},
    {"/v1/auth/nginx", forward_auth_handle_nginx, ACCESS_GATEWAY, true},
    {"/v1/end", request_end_handle, ACCESS_GATEWAY, true},
    {"/readyz", answer_readiness, ACCESS_OPEN, false},
    {"/healthcheck", answer_health_check, ACCESS_OPEN, false},
    {0},
};

static void show_dashboard(struct exchange *exchange)
{
    dashboard_respond(exchange, 200);
}

static const struct page admin_pages[] = {
    {"/", show_dashboard, ACCESS_ADMIN, false},
    {"/metrics", metrics_handle, ACCESS_METRICS, false},
    {0},
};

static const struct page *find_page(const struct page *pages, struct text path)
{
    for (; pages->path; pages++)
        if (text_is(path, pages->path))
            return pages;
    return NULL;
}

static bool is_let_in(struct exchange *exchange, enum access access, bool is_forward_auth)
{
    struct text token = is_forward_auth
                            ? headers_find(&exchange->headers, TEXT("Ration-Token"))
                            : bearer_token(headers_find(&exchange->headers, TEXT("Authorization")));
    const char *problem = engine_check_access(
        exchange->rpc.engine, access,
        (struct credentials){token, exchange->has_certificate, exchange->is_peer_trusted},
        &exchange->rpc.is_only_trusted);
    exchange->is_proven = !problem && access != ACCESS_OPEN;
    if (!problem)
        return true;
    exchange_add_header(exchange, TEXT("WWW-Authenticate"), TEXT("Bearer realm=\"ration\""));
    /* A browser cannot send a token by itself. The page holds no data, and asks for one. */
    if (exchange->is_on_admin_port && text_is(exchange->path, "/"))
        dashboard_respond(exchange, 401);
    else
        rpc_fail(&exchange->rpc, RPC_UNAUTHENTICATED, "%s%s", problem,
                 is_forward_auth ? " (a gateway sends its token as Ration-Token)" : "");
    return false;
}

/* It has been let in. */
static bool is_permitted(struct exchange *exchange, const struct method *method)
{
    struct rpc *rpc = &exchange->rpc;
    const struct actor *actor =
        tokens_find_actor(rpc->engine->service->tokens,
                          bearer_token(headers_find(&exchange->headers, TEXT("Authorization"))));
    rpc->actor = actor ? (struct actor){actor->role, arena_copy(&rpc->arena, actor->name)}
                       : (struct actor){0};
    if (actor && (admin_role_has(actor->role, method->role) ||
                  (actor->role == ADMIN_ROLE_SUPPORT && method->lets_support_in)))
        return true;
    rpc_fail(rpc, RPC_PERMISSION_DENIED, "this takes a token with the role %s%s",
             admin_role_names[method->role], method->role ? " or admin" : "");
    return false;
}

void router_begin(struct exchange *exchange)
{
    struct rpc *rpc = &exchange->rpc;
    bool is_admin = exchange->is_on_admin_port;
    rpc->finish = connect_finish;
    if (is_admin && dashboard_respond_with_file(exchange))
        return;

    const struct page *page = find_page(is_admin ? admin_pages : gateway_pages, exchange->path);
    bool is_json_alias = !is_admin && text_is(exchange->path, "/json");
    const struct method *method =
        page ? NULL
             : method_find(is_admin ? admin_methods : gateway_methods,
                           is_json_alias ? TEXT(RATE_LIMIT_METHOD) : exchange->path);
    enum access access = page       ? page->access
                         : is_admin ? ACCESS_ADMIN
                         : method   ? method->access
                                    : ACCESS_GATEWAY;
    if (!is_let_in(exchange, access, page && page->is_forward_auth))
        return;
    if (rpc->engine->service->tracer.is_on)
        rpc_note_trace(rpc, headers_find(&exchange->headers, TEXT("traceparent")));
    if (page) {
        exchange->handle = page->handle;
    } else if (method && method->kind == METHOD_UNARY) {
        rpc->method = method;
        if (is_json_alias)
            envoy_begin_json(exchange);
        else if (!is_admin || is_permitted(exchange, method))
            connect_begin(exchange);
    } else {
        rpc_fail(rpc, RPC_UNIMPLEMENTED, "there is no %s on this port",
                 quoted(&rpc->arena, exchange->path));
        exchange->status = 404;
    }
}
