/* What a gateway is to do with a decision on a forwarded request. */
#pragma once

#include "gateway/forwarded.h"
#include "service/service.h"

#define EXPOSED_HEADERS "Access-Control-Expose-Headers"

struct relayed {
    struct headers for_client;
    struct text body;
};

/* Also counts the decision, and logs why it was malformed if so: the refusal does not say. */
struct relayed relayed_make(struct engine *engine, const struct decision *decision,
                            const struct forwarded *request);

#define RECEIPT_HEADER "Ration-Receipt"
#define IDENTITY_HEADERS 4

/* Ration-Holder, Ration-Key-Id, Ration-Plan and Ration-Receipt, for the back end. A value may be
 * empty. */
void identity_headers(struct arena *arena, const Decision *decision,
                      struct header headers[IDENTITY_HEADERS]);
