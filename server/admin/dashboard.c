#include "admin/admin.h"

#include "base/embed.h"
#include "base/memory.h"

/* CMake writes DASHBOARD_FILE(symbol, "name") there for each file of admin/dashboard. */
#define DASHBOARD_FILE(symbol, name) EMBED_FILE(symbol, DASHBOARD_FOLDER name)
#include "dashboard_files.inc"
#undef DASHBOARD_FILE

static const struct {
    const char *name;
    struct text (*content)(void);
} files[] = {
#define DASHBOARD_FILE(symbol, name) {name, symbol},
#include "dashboard_files.inc"
};

static void respond(struct exchange *exchange, unsigned status, const char *type, struct text body)
{
    exchange_add_header(
        exchange, TEXT("Content-Security-Policy"),
        TEXT("default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
             "connect-src 'self'; base-uri 'none'; form-action 'none'; "
             "frame-ancestors 'none'; require-trusted-types-for 'script'"));
    exchange_add_header(exchange, TEXT("X-Content-Type-Options"), TEXT("nosniff"));
    exchange_add_header(exchange, TEXT("Cache-Control"), TEXT("no-store"));
    exchange_respond(exchange, status, type, body);
}

void dashboard_respond(struct exchange *exchange, unsigned status)
{
    respond(exchange, status, "text/html; charset=utf-8", dashboard_index_html());
}

bool dashboard_respond_with_file(struct exchange *exchange)
{
    struct text name = exchange->path;
    if (!text_take_prefix(&name, "/dashboard/") || text_is(name, "index.html"))
        return false;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (text_is(name, files[i].name)) {
            respond(exchange, 200,
                    text_is(name, "style.css") ? "text/css; charset=utf-8"
                                               : "text/javascript; charset=utf-8",
                    files[i].content());
            return true;
        }
    }
    return false;
}
