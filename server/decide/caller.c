#include "decide/caller.h"

struct text caller_key_hash(struct caller *caller, const Call *call)
{
    if (!caller->has_key_hash)
        key_hash_compute(from_wire(call->api_key), caller->key_hash);
    caller->has_key_hash = true;
    return (struct text){(const char *)caller->key_hash, sizeof caller->key_hash};
}

static bool find_key(struct caller *caller, const Call *call, const struct directory *directory,
                     const struct policy *policy, uint64_t wall_ms)
{
    struct layers holder;
    const struct api_key *key =
        directory_find_key(directory, policy, caller_key_hash(caller, call), &holder);
    if (!key || (!caller->is_past &&
                 (key->is_revoked || (key->expires_ms && key->expires_ms <= wall_ms)))) {
        caller->ended_key = key;
        return false;
    }
    caller->terms.key = key;
    caller->key_id = key->id;
    caller->holder = key->holder;
    caller->terms.holder = holder;
    return true;
}

void caller_identify(struct caller *caller, struct arena *arena, const Call *call,
                     const struct directory *directory, const struct policy *policy,
                     uint64_t wall_ms)
{
    struct terms *terms = &caller->terms;
    if (call->holder.len) {
        caller->holder = from_wire(call->holder);
        caller->key_id = from_wire(call->key_id);
        terms->holder = directory_find(directory, policy, ACCOUNT_HOLDER, caller->holder);
        if (caller->is_past && caller->key_id.size)
            terms->key = directory_find_key_by_id(directory, arena, caller->holder, terms->holder,
                                                  caller->key_id);
    } else if (!call->api_key.len || !find_key(caller, call, directory, policy, wall_ms)) {
        caller->kind =
            call->api_key.len || call->invalid_key ? CALLER_INVALID_KEY : CALLER_ANONYMOUS;
        return;
    }
    caller->kind = CALLER_AUTHENTICATED;
    caller->org = text_or(LAYER_WITH(terms->holder, org.size)->org, from_wire(call->org));
    terms->has_org = caller->org.size;
    if (caller->org.size)
        terms->org = directory_find(directory, policy, ACCOUNT_ORG, caller->org);
    terms_find(terms, call, policy, wall_ms);
}

struct text caller_attribute(const struct caller *caller, const Call *call, struct text name)
{
    const struct api_key *key = caller->terms.key;
    for (size_t i = 0; key && i < key->attribute_count; i++)
        if (text_equal(key->attributes[i].name, name))
            return key->attributes[i].value;
    return call_attribute(call, name);
}
