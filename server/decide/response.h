/* The finished reply: status, headers and body. */
#pragma once

#include "decide/decision.h"

/* Completes a reply that has its outcome. */
void response_render(struct decision *decision);

/* The governing one among the limits that may show in headers, and that count `unit` if it is not
 * empty. NULL if there is none. */
const struct match *response_governing(const struct decision *decision, struct text unit);

/* No less than its encoded size, with a tag and length of its own as in a batch. */
size_t response_most_bytes(const Decision *reply);

/* One sentence for the gateway's client, in plain ASCII. */
const char *response_detail(Outcome outcome);
