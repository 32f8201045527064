/* /v1/auth and its variants, for Caddy, Traefik and nginx. */
#pragma once

#include "rpc/exchange.h"

void forward_auth_handle(struct exchange *exchange);
void forward_auth_handle_nginx(struct exchange *exchange);
void forward_auth_handle_logged(struct exchange *exchange);
