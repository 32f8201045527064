/* Runs the handlers that may wait, so that their event loop never does. For that loop's thread. */
#pragma once

#include "rpc/exchange.h"

struct handler_threads;

/* `on_done` is called on the loop, with each exchange that has its response. NULL on failure. */
struct handler_threads *handler_threads_start(struct service *service, uv_loop_t *loop,
                                              void (*on_done)(struct exchange *exchange));
/* Leave the exchange alone until it is done. */
void handler_threads_run(struct handler_threads *threads, struct exchange *exchange);
/* Ends every exchange, and the threads. */
void handler_threads_stop(struct handler_threads *threads);
/* Once the loop has ended, and nothing reads their engines. */
void handler_threads_free(struct handler_threads *threads);
