#include "decide/lookahead.h"

#include "base/bounds.h"
#include "base/memory.h"

/* With the names that follow a record, at their usual lengths. */
#define RECORD_BYTES(type) (sizeof(type) + 2UL * CACHE_LINE_BYTES)

struct chain {
    struct map_hint hint; /* of its key or holder, and then of its org */
    struct map_hint credit;
    const struct api_key *key;
    const struct account *holder;
};

bool lookahead_helps(const struct directory *directory, const Call *call)
{
    if (call->api_key.len)
        return call->api_key.len <= MAX_API_KEY_BYTES && directory->stored.keys.table;
    return call->holder.len &&
           (directory->stored.by_name[ACCOUNT_HOLDER].table ||
            directory->stored.by_name[ACCOUNT_ORG].table || directory->credits.table);
}

/* Of the first prepaid limit alone, since a call seldom meets two. */
static struct map_hint prefetch_credit(struct decider *decider, struct text holder, struct text org)
{
    const struct limit *limit = directory_policy(decider->directory)->first_balance;
    if (!limit)
        return (struct map_hint){0};
    bool is_orgs = limit_counts_for_org(limit, org);
    decider->subject.size = 0;
    balance_name_write(&decider->subject, limit->identity, is_orgs ? ACCOUNT_ORG : ACCOUNT_HOLDER,
                       is_orgs ? org : holder);
    return map_prefetch(&decider->directory->credits, buffer_text(&decider->subject));
}

static void prefetch_org(struct decider *decider, const Call *call, struct chain *chain)
{
    const struct account *holder = chain->holder ? chain->holder : &no_account;
    struct text org = text_or(holder->org, from_wire(call->org));
    chain->hint = org.size ? map_prefetch(&decider->directory->stored.by_name[ACCOUNT_ORG], org)
                           : (struct map_hint){0};
    chain->credit = prefetch_credit(decider, text_or(holder->name, from_wire(call->holder)), org);
}

void lookahead_run(struct decider *decider, struct decision *const *decisions, size_t count)
{
    const struct accounts *stored = &decider->directory->stored;
    struct chain chains[STORE_QUEUE_LENGTH];
    for (size_t i = 0; i < count; i++) {
        const Call *call = decisions[i]->call;
        chains[i] = (struct chain){
            .hint = call->api_key.len
                        ? map_prefetch(&stored->keys, caller_key_hash(&decisions[i]->caller, call))
                        : map_prefetch(&stored->by_name[ACCOUNT_HOLDER], from_wire(call->holder))};
    }
    for (size_t i = 0; i < count; i++)
        if (decisions[i]->call->api_key.len)
            chains[i].key = map_prefetch_item(chains[i].hint, RECORD_BYTES(struct api_key));
        else
            chains[i].holder = map_prefetch_item(chains[i].hint, RECORD_BYTES(struct account));
    for (size_t i = 0; i < count; i++)
        if (chains[i].key)
            chains[i].holder = prefetch_bytes(
                atomic_load_explicit(&chains[i].key->stored_holder, memory_order_acquire),
                RECORD_BYTES(struct account));
    for (size_t i = 0; i < count; i++)
        prefetch_org(decider, decisions[i]->call, &chains[i]);
    for (size_t i = 0; i < count; i++) {
        map_prefetch_item(chains[i].hint, RECORD_BYTES(struct account));
        map_prefetch_item(chains[i].credit, RECORD_BYTES(struct account_credit));
    }
}
