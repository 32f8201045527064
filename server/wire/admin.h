/* Short names for the messages of the admin API and of replicas. */
#pragma once

#include "wire/message.h"

#include <archive.pb-c.h>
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
typedef Ration__V1__Credit Credit;
typedef Ration__V1__Event Event;
typedef Ration__V1__UsageRow UsageRow;
typedef Ration__V1__LedgerRow LedgerRow;
typedef Ration__V1__ArchiveEntry ArchiveEntry;

#define DESCRIPTOR_OF(name) ration__v1__##name##__descriptor

/* Adds to a repeated string that has only ever grown this way. */
#define STRING_ADD(arena, parent, field, string) \
    (*ARENA_PUSH(arena, (parent)->field, (parent)->n_##field) = to_wire(text_of(string)))

/* Sets a field that is alone in its oneof, which is how our protos give it presence. */
#define SET_OPTIONAL(message, field, value) \
    ((message)->field = (value),            \
     (message)->has_##field##_case =        \
         protobuf_c_message_descriptor_get_field_by_name((message)->base.descriptor, #field)->id)

/* Adds to a map of texts that has only ever grown this way. */
#define PAIR_ADD(arena, parent, field, descriptor, name, text)      \
    (MESSAGE_ADD(arena, parent, field, descriptor),                 \
     (parent)->field[(parent)->n_##field - 1]->key = to_wire(name), \
     (parent)->field[(parent)->n_##field - 1]->value = to_wire(text))
