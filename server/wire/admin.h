/* Short names for the messages of the admin API and of replicas. */
#pragma once

#include "wire/message.h"

#include <fleet.pb-c.h>

typedef Ration__V1__Account Account;
typedef Ration__V1__Account__LimitsEntry OverrideEntry;
typedef Ration__V1__AccountView AccountView;
typedef Ration__V1__Key Key;
typedef Ration__V1__Key__AttributesEntry KeyAttribute;
typedef Ration__V1__Record Record;
typedef Ration__V1__Records Records;
typedef Ration__V1__ActivityRow ActivityRow;
typedef Ration__V1__Budget Budget;
typedef Ration__V1__Changes Changes;

#define DESCRIPTOR_OF(name) ration__v1__##name##__descriptor

/* Adds to a repeated string that has only ever grown this way. */
#define STRING_ADD(arena, parent, field, string) \
    (*ARENA_PUSH(arena, (parent)->field, (parent)->n_##field) = to_wire(text_of(string)))
