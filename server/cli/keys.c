/* ration key. */
#include "cli/remote.h"
#include "cli/times.h"
#include "command/columns.h"

#include "base/log.h"
#include "base/memory.h"

#include <stdio.h>

static const struct flag key_flags[] = {
    {"id", "ID", "the key's name in activity and limits (made from its hash)", false},
    {"expires", "TIME", "a date, or an RFC 3339 time", false},
    {"disabled", NULL, "refuse it with 403", false},
    {"attribute", "NAME=VALUE", "a fact about the key; may be repeated", false},
    {0},
};

static const struct flag known_key_flags[] = {
    {"enabled", NULL, "undo --disabled", false},
    {"clear", "FIELD", "remove expires, attributes or attributes.NAME; may be repeated", false},
    {0},
};

static const struct flag prefix_flag[] = {
    {"prefix", "TEXT", "its first few characters, for `key list`", false}, {0}};
static const struct flag grace_flag[] = {
    {"grace", "LENGTH", "how long the old key goes on working, such as 24h, or 0 (required)",
     false},
    {0}};

static void note_created_holder(const Key *key)
{
    if (key && key->created_holder)
        log_info("made a new holder %.*s: no record had this name",
                 TEXT_ARG(from_wire(key->holder)));
}

static void print_key(struct arena *arena, const void *reply)
{
    const Key *key = reply;
    note_created_holder(key);
    const char *id = printable(arena, from_wire(key->id)),
               *holder = printable(arena, from_wire(key->holder));
    if (key->unchanged)
        printf("Nothing changed: the key %s of %s was %s already.\n", id, holder,
               key->revoked ? "revoked" : "like this");
    else
        printf("%s the key %s of %s.\n", key->revoked ? "Revoked" : "Stored", id, holder);
}

/* The key alone goes to standard output, so that a script can take it. */
static void print_created_key(struct arena *arena, const void *reply)
{
    const Ration__V1__CreatedKey *created = reply;
    note_created_holder(created->key);
    if (created->key)
        log_info("made the key %.*s of %.*s; it is shown only this once",
                 TEXT_ARG(from_wire(created->key->id)), TEXT_ARG(from_wire(created->key->holder)));
    puts(printable(arena, from_wire(created->api_key)));
}

static const struct presenter key_presenter = {&DESCRIPTOR_OF(key), print_key, NULL};

static enum exit_code store_key(const struct arguments *arguments)
{
    Key key = RATION__V1__KEY__INIT;
    key.holder = to_wire(text_of(arguments->operands[0]));
    key.id = flag_wire(arguments, "id");
    key.expires = flag_wire(arguments, "expires");
    key.prefix = flag_wire(arguments, "prefix");
    key.n_clear = flag_clears(arguments, &key.clear);
    if (!flag_disabled(arguments, &key))
        return EXIT_USAGE;
    struct text name, value;
    for (size_t cursor = 0; flag_next_pair(arguments, "attribute", &cursor, &name, &value);) {
        KeyAttribute *entry =
            MESSAGE_ADD(arguments->arena, &key, attributes, DESCRIPTOR_OF(key__attributes_entry));
        entry->key = to_wire(name);
        entry->value = to_wire(value);
    }
    if (arguments->operand_count == 1)
        return remote_run(
            arguments, "CreateKey", &key,
            &(struct presenter){&DESCRIPTOR_OF(created_key), print_created_key, NULL});
    key.hash = to_wire(text_of(arguments->operands[1]));
    return remote_run(arguments, "RegisterKey", &key, &key_presenter);
}

static enum exit_code revoke_key(const struct arguments *arguments)
{
    Key key = RATION__V1__KEY__INIT;
    *(arguments->operand_count == 1 ? &key.hash : &key.holder) =
        to_wire(text_of(arguments->operands[0]));
    key.id = to_wire(text_of(arguments->operands[1]));
    return remote_run(arguments, "RevokeKey", &key, &key_presenter);
}

static enum exit_code rotate_key(const struct arguments *arguments)
{
    Ration__V1__KeyRotation request = {PROTOBUF_C_MESSAGE_INIT(&DESCRIPTOR_OF(key_rotation)),
                                       to_wire(text_of(arguments->operands[0])),
                                       to_wire(text_of(arguments->operands[1])),
                                       flag_wire(arguments, "grace")};
    return request.grace.len
               ? remote_run(
                     arguments, "RotateKey", &request,
                     &(struct presenter){&DESCRIPTOR_OF(created_key), print_created_key, NULL})
               : usage_error(arguments,
                             "it needs --grace, such as 24h, or 0 to end the old key now");
}

static struct text key_state(const Key *key)
{
    bool has_expired = time_has_passed(from_wire(key->expires));
    return text_of(key->revoked         ? "revoked"
                   : has_expired        ? "expired"
                   : key->disabled      ? "disabled"
                   : key->counts_as.len ? "in its grace"
                                        : "active");
}

static void print_keys(struct arena *arena, const void *reply)
{
    const Ration__V1__KeyList *list = reply;
    struct columns columns = {.arena = arena};
    columns_heading(&columns, "ID\tPREFIX\tSTATE\tMADE\tLAST USED\tEXPIRES");
    for (size_t i = 0; i < list->n_keys; i++) {
        const Key *key = list->keys[i];
        const struct text cells[] = {
            from_wire(key->id),      from_wire(key->prefix),    key_state(key),
            from_wire(key->created), from_wire(key->last_used), from_wire(key->expires)};
        for (size_t j = 0; j < COUNT_OF(cells); j++)
            columns_text(&columns, cells[j]);
        columns_end_row(&columns);
    }
    if (list->n_keys)
        columns_print(&columns);
    else
        puts("This holder has no keys.");
}

static enum exit_code list_keys(const struct arguments *arguments)
{
    Ration__V1__AccountName request = RATION__V1__ACCOUNT_NAME__INIT;
    request.name = to_wire(text_of(arguments->operands[0]));
    return remote_run(arguments, "ListKeys", &request,
                      &(struct presenter){&DESCRIPTOR_OF(key_list), print_keys, NULL});
}

const struct command key_commands[] = {
    {"key create",
     "HOLDER",
     1,
     1,
     "Make a key and show it, this once",
     "Only its hash is kept.",
     {key_flags, remote_flags},
     store_key},
    {"key register",
     "HOLDER HASH",
     2,
     2,
     "Store an existing key by its hash, or change one",
     "HASH is sha256: and the digits from: printf %s \"$KEY\" | sha256sum\n"
     "Of a known key, only the fields given change.",
     {key_flags, prefix_flag, known_key_flags, remote_flags},
     store_key},
    {"key list",
     "HOLDER",
     1,
     1,
     "List a holder's keys, and when each was last used",
     NULL,
     {remote_flags},
     list_keys},
    {"key rotate",
     "HOLDER ID",
     2,
     2,
     "Replace a key by a new one, and show that, this once",
     "The new key has the id, the attributes and the budgets of the old one. That gets "
     "another\nid, spends the same budgets, and expires after the grace.\n\nExample:\n  ration key "
     "rotate alice ci --grace 24h",
     {grace_flag, remote_flags},
     rotate_key},
    {"key revoke",
     "HOLDER ID | HASH",
     1,
     2,
     "Make a key invalid for good",
     "It works on a key of the policy file too.",
     {remote_flags},
     revoke_key},
    {0},
};
