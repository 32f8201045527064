#include "replay/trace.h"

#include "base/escape.h"
#include "base/timestamp.h"
#include "replay/access_log.h"
#include "wire/json.h"

#define EXPECTED \
    "a line has at_ms and one of consume, check, charge, refund, settle, grant and policy"

static const char *read_member(struct arena *arena, const char *key, json_t *value,
                               struct trace_step *step)
{
    if (strcmp(key, "policy") == 0) {
        step->policy = arena_copy(arena, text_of(json_string_value(value)));
        return step->policy.size ? NULL : "policy: expected the name of a file";
    }
    if (strcmp(key, "settle") == 0) {
        step->settlement =
            json_to_message(arena, &ration__v1__settlement__descriptor, value, &step->problem);
        return NULL;
    }
    if (strcmp(key, "grant") == 0) {
        step->grant = json_to_message(arena, &DESCRIPTOR_OF(credit), value, &step->problem);
        return NULL;
    }
    for (enum action action = 0; action < ACTION_COUNT; action++) {
        if (strcmp(key, action_traits[action].name) == 0) {
            step->action = action;
            step->call =
                json_to_message(arena, &ration__v1__call__descriptor, value, &step->problem);
            return NULL;
        }
    }
    return arena_printf(arena, "unknown key %s; " EXPECTED, quoted(arena, text_of(key)));
}

static const char *read_step(struct arena *arena, json_t *json, struct trace_step *step)
{
    const json_t *time = json_object_get(json, "at_ms");
    if (!time || json_object_size(json) != 2)
        return EXPECTED;
    if (!json_to_integer(time, &step->at_ms) || step->at_ms >= LAST_TIME_MS)
        return "at_ms: expected whole milliseconds since 1970, before the year 10000";
    json_object_del(json, "at_ms");
    void *member = json_object_iter(json);
    return read_member(arena, json_object_iter_key(member), json_object_iter_value(member), step);
}

const char *trace_step_parse(struct arena *arena, struct text line, struct trace_step *step)
{
    *step = (struct trace_step){.action = ACTION_CONSUME};
    if (!line.size || line.data[0] != '{')
        return access_log_parse_text(arena, line, step);
    const char *problem;
    json_t *json = json_parse(arena, line, &problem);
    if (json &&
        (json_object_get(json, "at_ms") || !access_log_parse_json(arena, json, step, &problem)))
        problem = read_step(arena, json, step);
    json_decref(json);
    return problem;
}
