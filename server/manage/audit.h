/* The events that tell of an admin write. They are stored with it. */
#pragma once

#include "manage/change.h"

/* Adds one for each record that the staged writes change. */
void audit_change(struct change *change, struct text actor);
/* One for them all. Imports with the same `id`, unless that is empty, have one together. */
void audit_import(struct change *change, struct text actor, struct text id);
