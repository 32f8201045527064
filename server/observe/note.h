/* One call as it travels from a deciding thread to the activity thread. */
#pragma once

#include "observe/activity.h"

enum note_text {
    NOTE_HOLDER,
    NOTE_KEY_ID,
    NOTE_CAUSE,
    NOTE_IP,
    NOTE_PLAN,
    NOTE_ORG,
    NOTE_SUBSCRIPTION,
    NOTE_MEMBER_OF,
    NOTE_DETAIL,
    NOTE_REQUEST_ID,
    NOTE_TEXTS,
};

/* Its texts follow it. */
struct note_head {
    uint64_t wall_ms;
    int64_t spent; /* if not 0, it tells of no call, but of spending on its cause, a limit */
    uint16_t status;
    bool has_known_key;
    bool is_limited_per_ip;
    bool is_descriptor;
    uint8_t used_percent; /* if not 0, it tells of no call, but of nearness to that limit */
    uint32_t wait_seconds;
    uint16_t sizes[NOTE_TEXTS];
};

void note_write(struct buffer *out, const struct decision *decision);
void note_write_spending(struct buffer *out, const struct spending *spending);
