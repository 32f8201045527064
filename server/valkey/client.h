/* Sends requests to one Valkey or Redis, or to whichever node of a cluster owns their lane. It
 * keeps its connections and its map up by itself. For one thread. */
#pragma once

#include "valkey/request.h"
#include "valkey/target.h"

#include <uv.h>

struct valkey;

/* A node that owes a reply for `patience_ms` counts as lost. */
struct valkey *valkey_open(uv_loop_t *loop, struct valkey_target *target, uint64_t patience_ms);
/* Ends what is in flight without a reply. The loop has to run once more. */
void valkey_close(struct valkey *client);

/* For a loop that has stood still: forgets its failures, and asks for a new map. */
void valkey_revive(struct valkey *client);
/* Runs the loop until every lane is connected or has failed to. */
void valkey_await(struct valkey *client);

bool valkey_is_cluster(const struct valkey *client);
/* False from a failed attempt to connect until one that works. */
bool valkey_is_reachable(const struct valkey *client, unsigned lane);
/* When the connection that serves a lane became ready, by uv_hrtime(). UINT64_MAX until then. */
uint64_t valkey_connected_at_ns(const struct valkey *client, unsigned lane);
/* Whether waiting is no cure: the user or password is wrong, or the server too old. */
bool valkey_is_turned_down(const struct valkey *client);
/* The last cause of a failure, with the node's address. */
const char *valkey_problem(const struct valkey *client);

/* The lane must be reachable. The request goes out at the next flush, and must last until `done`.
 */
void valkey_send(struct valkey *client, struct request *request);
void valkey_flush(struct valkey *client);
/* Takes the replies that have arrived, without waiting for the loop to notice them. */
void valkey_read(struct valkey *client);
