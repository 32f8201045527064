/* One line of what `replay` reads: a trace in JSON Lines, or a gateway's access log. */
#pragma once

#include "decide/settlement.h"
#include "gateway/forwarded.h"

struct trace_step {
    uint64_t at_ms;
    enum action action;
    Call *call;             /* NULL for a reload, or if the call cannot be read */
    Settlement *settlement; /* in place of a call */
    Credit *grant;          /* likewise */
    const char *problem;    /* why the call cannot be read */
    struct text policy;     /* the file of a reload */
    bool is_no_request;     /* a gateway's other message, among its access log */

    /* From a log. Which address is the client's depends on the policy. */
    struct forwarded *request;
    bool names_caller;      /* its user is a logged_caller */
    bool has_forwarded_for; /* the format has it, though this request may not */
};

/* Returns why the line is no step at all, or NULL. The step may point into the line. */
const char *trace_step_parse(struct arena *arena, struct text line, struct trace_step *step);
