#include "policy/account.h"

#include "base/buffer.h"
#include "base/timestamp.h"

#include <nettle/sha2.h>
#include <sodium.h>
#include <stdlib.h>

#define HASH_PREFIX "sha256:"

#define MEMBER(name) offsetof(struct account, name), sizeof(((struct account *)0)->name)

const char *const account_kind_names[ACCOUNT_KINDS] = {"holder", "org"};

const struct account_field account_fields[ACCOUNT_FIELD_COUNT] = {
    {"org", FIELD_ORG_NAME, MEMBER(org)},
    {"plan", FIELD_PLAN_NAME, MEMBER(plan)},
    {"subscription", FIELD_TEXT, MEMBER(subscription)},
    {"paid_until", FIELD_END_TIME, MEMBER(paid_until_ms)},
    {"billing_anchor", FIELD_START_TIME, MEMBER(billing_anchor_ms)},
    {"disabled", FIELD_SETTING, MEMBER(disabled)},
};

const char *account_time_parse(const struct account_field *field, struct text text,
                               uint64_t *time_ms)
{
    return (field->type == FIELD_START_TIME ? timestamp_parse_start : timestamp_parse)(text,
                                                                                       time_ms);
}

struct text account_field_format(struct arena *arena, const struct account *account,
                                 const struct account_field *field)
{
    static const char *const settings[] = {[SETTING_OFF] = "false", [SETTING_ON] = "true"};
    const void *member = account_member(account, field);
    if (field->type == FIELD_SETTING)
        return text_of(settings[*(const enum setting *)member]);
    if (!account_field_is_time(field))
        return *(const struct text *)member;
    uint64_t time_ms = *(const uint64_t *)member;
    return time_ms ? timestamp_format(arena, time_ms) : TEXT("");
}

struct text key_holder_and_id(struct arena *arena, struct text holder, struct text id)
{
    struct buffer out = {.arena = arena};
    buffer_add(&out, holder);
    buffer_add_char(&out, '\0');
    buffer_add(&out, id);
    return buffer_text(&out);
}

void overrides_sort(struct overrides *overrides)
{
    if (overrides->count > 1)
        qsort(overrides->items, overrides->count, sizeof *overrides->items, text_order);
}

const struct override *overrides_find(const struct overrides *overrides, struct text limit,
                                      uint64_t wall_ms)
{
    if (!overrides->count)
        return NULL;
    const struct override *found =
        bsearch(&limit, overrides->items, overrides->count, sizeof *found, text_order);
    return found && !override_has_lapsed(found, wall_ms) ? found : NULL;
}

const char *key_hash_parse(struct text text, unsigned char hash[KEY_HASH_BYTES])
{
    text = text_trim(text);
    size_t size;
    if (!text_take_prefix_folded(&text, HASH_PREFIX) ||
        sodium_hex2bin(hash, KEY_HASH_BYTES, text.data, text.size, " ", &size, NULL) != 0 ||
        size != KEY_HASH_BYTES)
        return "a key is given by its hash, as " HASH_PREFIX
               " and 64 hex digits, never in the clear; "
               "get them with: printf %s \"$KEY\" | sha256sum";
    return NULL;
}

/* Nettle, which GnuTLS brings anyway, uses the processor's SHA instructions; libsodium does not. */
void key_hash_compute(struct text raw_key, unsigned char hash[KEY_HASH_BYTES])
{
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, raw_key.size, (const uint8_t *)raw_key.data);
    sha256_digest(&context, KEY_HASH_BYTES, hash);
}

struct text key_hash_format(struct arena *arena, const unsigned char hash[KEY_HASH_BYTES])
{
    char hex[2 * KEY_HASH_BYTES + 1];
    return text_of(arena_printf(arena, HASH_PREFIX "%s",
                                sodium_bin2hex(hex, sizeof hex, hash, KEY_HASH_BYTES)));
}
