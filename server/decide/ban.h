/* Bans: a counter that refuses a Consume is shut for a while, and for longer each time. */
#pragma once

#include "decide/meter.h"

/* For a match with a ban's cell, once it is judged: makes it wait for a ban that is in force. */
void ban_judge(const struct posting *posting, struct match *match);
/* After that, for a Consume. */
void ban_start(const struct posting *posting, struct match *match);
