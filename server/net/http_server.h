/* One worker's HTTP/1.1 connections: a libmicrohttpd daemon, run from the worker's loop. */
#pragma once

#include "net/peers.h"
#include "wire/tls.h"

#include <uv.h>

struct http_server;

/* NULL if libmicrohttpd cannot start. */
struct http_server *http_server_create(uv_loop_t *loop, struct peers *peers, bool is_admin,
                                       bool has_tls);

/* Takes over the socket. `identity` is NULL for plain text. */
void http_server_adopt(struct http_server *server, int fd, struct tls_identity *identity);

/* Those that were not ready when their request had been read. */
void http_server_send_late_replies(struct http_server *server);

/* No request is under way. */
bool http_server_is_idle(const struct http_server *server);

/* Closes every connection; none may still wait for the store. */
void http_server_close(struct http_server *server);
/* Once the loop has ended. */
void http_server_free(struct http_server *server);
