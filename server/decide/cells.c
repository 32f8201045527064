#include "decide/cells.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "decide/balance.h"
#include "decide/match.h"
#include "store/usage.h"

#define IPV4_BITS 96

static void add_part(struct buffer *subject, const struct decision *decision,
                     const struct match *match, const struct part *part)
{
    const struct caller *caller = &decision->caller;
    buffer_add_sized(subject, match_part_value(decision, match, part));
    if (part->kind == PER_KEY) {
        buffer_add_sized(subject, caller_counted_key(caller));
    } else if (part->kind == PER_ORG) {
        /* A holder with no org is one of its own, apart from any org of the same name. */
        buffer_add_sized(subject, caller->org.size ? TEXT("") : caller->holder);
    } else if (part->kind == PER_IP) {
        struct address ip = address_counted(&caller->ip, decision->policy->ipv6_prefix);
        buffer_add_sized(subject, (struct text){(const char *)&ip, caller->has_ip ? sizeof ip : 0});
    }
}

uint32_t limit_tag(const struct limit *limit)
{
    return 1 + (uint32_t)(limit->identity % (LIMIT_TAGS - 1));
}

static struct buffer *begin_subject(struct decider *decider, uint64_t first)
{
    decider->subject.size = 0;
    buffer_add_integer(&decider->subject, first, sizeof first);
    return &decider->subject;
}

static struct counter_key end_subject(const struct decider *decider)
{
    return store_key(decider->session->store, buffer_text(&decider->subject));
}

static uint64_t hash_owner(const struct store *store, uint64_t kind, struct text name)
{
    char subject[sizeof kind + MAX_NAME_BYTES];
    name.size = MIN(name.size, MAX_NAME_BYTES);
    text_put(put_integer(subject, kind, sizeof kind), name);
    return load_integer(store_key(store, (struct text){subject, sizeof kind + name.size}).bytes,
                        OWNER_BYTES);
}

struct label owner_label(const struct store *store, enum account_kind kind, struct text name)
{
    return (struct label){COUNTER_HOLDERS_VALUE, .owner = hash_owner(store, kind, name)};
}

static struct address_range network_of(const struct caller *caller, enum sharing sharing)
{
    bool is_wider = sharing == SHARING_WIDER_OWNER;
    struct address_range network = {.prefix_bits = address_is_ipv4(&caller->ip)
                                                       ? IPV4_BITS + (is_wider ? 8 : 16)
                                                   : is_wider ? 32
                                                              : 48};
    memcpy(network.first.bytes, caller->ip.bytes, caller->has_ip ? network.prefix_bits / 8 : 0);
    return network;
}

static struct text network_name(const struct address_range *network)
{
    return (struct text){(const char *)network->first.bytes, network->prefix_bits / 8};
}

struct label caller_label(const struct decision *decision)
{
    const struct caller *caller = &decision->caller;
    const struct store *store = decision->decider->session->store;
    if (caller->kind == CALLER_AUTHENTICATED)
        return owner_label(store, ACCOUNT_HOLDER, text_or(caller->owner, caller->holder));
    const uint64_t wider_mask = (1U << WIDER_OWNER_BITS) - 1;
    struct address_range network = network_of(caller, SHARING_OWNER),
                         wider = network_of(caller, SHARING_WIDER_OWNER);
    /* Each /8 has a place of its own, so that no flood from elsewhere is ever taken for its. */
    const uint64_t ipv4_places = 256;
    uint64_t place = address_is_ipv4(&caller->ip)
                         ? wider.first.bytes[IPV4_BITS / 8]
                         : ipv4_places + hash_owner(store, ACCOUNT_KINDS, network_name(&wider)) %
                                             (OWNER_BUCKETS - ipv4_places);
    return (struct label){
        COUNTER_NETWORKS_VALUE,
        .owner = (hash_owner(store, ACCOUNT_KINDS, network_name(&network)) & ~wider_mask) | place};
}

static struct label label_of(const struct decision *decision, const struct limit *limit)
{
    if (limit->scope == SCOPE_SHARED || !limit->has_open_part)
        return (struct label){.class =
                                  limit->scope == SCOPE_SHARED ? COUNTER_SHARED : COUNTER_HOLDER};
    return limit_counts_for_org(limit, decision->caller.org)
               ? owner_label(decision->decider->session->store, ACCOUNT_ORG, decision->caller.org)
               : caller_label(decision);
}

/* No limit has the identity that an overflow's subject starts with. */
static void add_shared_cell(const struct decision *decision, struct match *match, uint64_t identity,
                            enum sharing sharing)
{
    const struct cell *own = &match->cells[0];
    struct cell *cell = &match->cells[match->cell_count++];
    *cell = *own;
    if (sharing == SHARING_ALL) {
        bool is_stranger = own->label.class == COUNTER_NETWORKS_VALUE;
        put_integer(put_integer((char *)cell->key.bytes, identity, sizeof identity),
                    is_stranger ? COUNTER_STRANGER : COUNTER_HOLDER, 4);
        cell->label = (struct label){COUNTER_SHARED, .limit = own->label.limit};
        return;
    }
    struct buffer *subject = begin_subject(decision->decider, ~identity);
    struct address_range network = network_of(&decision->caller, sharing);
    if (own->label.class == COUNTER_NETWORKS_VALUE)
        buffer_add_sized(subject, network_name(&network));
    else
        buffer_add_integer(subject, own->label.owner, sizeof own->label.owner);
    cell->key = end_subject(decision->decider);
    cell->label.class = COUNTER_OVERFLOW;
}

static void add_shared_cells(const struct decision *decision, struct match *match,
                             uint64_t identity)
{
    struct store_session *session = decision->decider->session;
    const struct store_methods *store = session->store->methods;
    const struct label *label = &match->cells[0].label;
    /* What a caller gives back may never have come out of a shared budget. */
    if (label->class == COUNTER_SHARED || decision_traits(decision)->gives_back)
        return;
    enum sharing due =
        session->memory.is_high ? store->sharing(session->store, label) : SHARING_NONE;
    bool has_owner = label_traits(label)->has_owner;
    if ((!due && !(has_owner && session->memory.has_overflow)) ||
        store->knows(session, match->cells))
        return;
    match->due_sharing = due;
    if (has_owner)
        add_shared_cell(decision, match, identity, SHARING_OWNER);
    if (label->class == COUNTER_NETWORKS_VALUE)
        add_shared_cell(decision, match, identity, SHARING_WIDER_OWNER);
    if (due == SHARING_ALL)
        add_shared_cell(decision, match, identity, SHARING_ALL);
}

static size_t make_cells(const struct decision *decision, struct match *match,
                         const struct counter_key *key, struct cell *cells, bool may_share)
{
    const struct limit *limit = match->limit;
    match->cells = cells;
    match->cell_count = 1;
    match->due_sharing = match->sharing = SHARING_NONE;
    if (limit->algorithm == &prepaid) {
        balance_make_cell(decision, match, cells);
        return 1;
    }
    cells->key = *key;
    cells->label = label_of(decision, limit);
    cells->label.limit = limit_tag(limit);
    cells->algorithm = limit->algorithm;
    cells->rate = &match->rate;
    if (match->rate.is_unlimited) { /* only its totals are in the transaction */
        match->cell = match->cells =
            memcpy(arena_alloc(decision->arena, sizeof *cells), cells, sizeof *cells);
        match->cell_count = 0;
    } else if (may_share) {
        add_shared_cells(decision, match, limit->identity + limit_window_ms(limit, &match->rate));
    }
    return match->cell_count +
           (match->meter ? meter_make_cells(match, match->cells, cells + match->cell_count,
                                            decision->decider->keeps_no_history)
                         : 0);
}

size_t match_make_cells(const struct decision *decision, struct match *match, struct cell *cells)
{
    const struct limit *limit = match->limit;
    struct counter_key key = {{0}};
    if (limit->algorithm != &prepaid) {
        struct buffer *subject = begin_subject(
            decision->decider, limit->identity + limit_window_ms(limit, &match->rate));
        for (size_t i = 0; i < limit->part_count; i++)
            add_part(subject, decision, match, &limit->parts[i]);
        key = end_subject(decision->decider);
    }
    return make_cells(decision, match, &key, cells,
                      cells_per_match(decision->decider->session) > 1);
}

size_t match_make_cells_for(const struct decision *decision, struct match *match, uint64_t identity,
                            struct text values, struct cell *cells)
{
    buffer_add(
        begin_subject(decision->decider, identity + limit_window_ms(match->limit, &match->rate)),
        values);
    struct counter_key key = end_subject(decision->decider);
    return make_cells(decision, match, &key, cells,
                      cells_per_match(decision->decider->session) > 1);
}

size_t match_make_cells_at(const struct decision *decision, struct match *match,
                           const struct counter_key *key, struct cell *cells)
{
    return make_cells(decision, match, key, cells, false);
}

static struct budget open_cell(const struct decision *decision, const struct cell *cell,
                               struct edit *edit)
{
    struct budget budget = {cell->rate, decision->now, cell->state, .arena = decision->arena,
                            .edit = edit};
    cell->algorithm->open(&budget);
    return budget;
}

/* For a cell with no state. */
static struct edit first_charge(const struct decision *decision, const struct cell *cell,
                                uint64_t amount)
{
    struct edit edit = {0};
    struct budget budget = open_cell(decision, cell, &edit);
    cell->algorithm->charge(&budget, amount);
    return edit;
}

static enum sharing sharing_at(const struct match *match, size_t place)
{
    return place && match->cells[place].label.class == COUNTER_SHARED ? SHARING_ALL
                                                                      : (enum sharing)place;
}

void match_choose_cell(const struct decision *decision, struct match *match)
{
    size_t place = 0;
    while (!match->cells[place].state.bytes.size && sharing_at(match, place) < match->due_sharing)
        place++;
    match->cell = &match->cells[place];
    match->sharing = sharing_at(match, place);

    uint64_t used = 0;
    while (++place < match->cell_count && !match->cell->state.bytes.size && match->rate.count)
        used = MAX(used, open_cell(decision, &match->cells[place], &(struct edit){0}).used);
    match->inherits = used > 0;
    if (match->inherits) {
        struct edit edit = first_charge(decision, match->cell, used);
        match->cell->state = (struct state){edit.tail, edit.expires_ms};
    }
}

void match_finish_cells(const struct decision *decision, struct match *match)
{
    struct cell *cell = match->cell, *own = match->cells;
    if (match->inherits && cell->edit.is_made) {
        struct state state = state_edited(decision->arena, cell->state, &cell->edit);
        cell->edit = (struct edit){true, 0, state.bytes, state.expires_ms};
        cell->state = (struct state){0};
    }
    /* Nobody should inherit what all have used. So the few who get something of it also get their
     * own counter, from the room that is kept for growth. */
    if (match->sharing == SHARING_ALL && cell->charged > 0 && !own->is_cramped) {
        own->edit = first_charge(decision, own, (uint64_t)cell->charged);
        own->charged = cell->charged;
    }
}

struct text match_describe_sharers(const struct decision *decision, const struct match *match)
{
    const struct caller *caller = &decision->caller;
    bool is_stranger = caller->kind != CALLER_AUTHENTICATED;
    if (match->sharing == SHARING_ALL)
        return is_stranger ? TEXT("all new strangers") : TEXT("all new holders");
    struct buffer out = {.arena = decision->arena};
    struct address_range network = network_of(caller, match->sharing);
    if (!is_stranger && caller->owner.size) {
        buffer_add(&out, caller->owner);
    } else if (!is_stranger) {
        bool is_orgs = limit_counts_for_org(match->limit, caller->org);
        buffer_add_string(&out, is_orgs ? "org " : "holder ");
        buffer_add(&out, is_orgs ? caller->org : caller->holder);
    } else if (!caller->has_ip) {
        buffer_add_string(&out, "strangers with no address");
    } else {
        buffer_add_string(&out, "network ");
        address_format(&out, &network.first);
        buffer_printf(&out, "/%u",
                      network.prefix_bits - (address_is_ipv4(&caller->ip) ? IPV4_BITS : 0));
    }
    return buffer_text(&out);
}
