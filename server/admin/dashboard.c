#include "admin/admin.h"

#include "base/embed.h"

EMBED_FILE(dashboard_page, EMBEDDED_FILE)

void dashboard_respond(struct exchange *exchange, unsigned status)
{
    exchange_add_header(exchange, TEXT("Content-Security-Policy"),
                        TEXT("default-src 'none'; script-src 'unsafe-inline'; style-src "
                             "'unsafe-inline'; img-src data:; "
                             "connect-src 'self'; form-action 'none'; frame-ancestors 'none'"));
    exchange_add_header(exchange, TEXT("Cache-Control"), TEXT("no-store"));
    exchange_respond(exchange, status, "text/html; charset=utf-8", dashboard_page());
}
