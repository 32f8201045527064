#include "decide/receipt.h"

#include "base/memory.h"
#include "decide/cells.h"
#include "store/counters.h"

#include <sodium.h>

#define ENCODING sodium_base64_VARIANT_URLSAFE_NO_PADDING
/* A letter first, so that no command line takes it for a flag. */
#define PREFIX "r"
#define CLASS_BITS 4
#define HAS_METER 8U /* beside the calendar unit */
#define METER_VARINTS 9

struct signed_key {
    struct counter_key key;
    struct counter_key signature;
};

#define RECEIPT_CHARS (sizeof(struct signed_key) / 3 * 4)

/* With four more bits. */
static char *put_label(char *out, const struct label *label, unsigned more)
{
    *out++ = (char)(more << CLASS_BITS | label->class);
    return label_traits(label)->has_owner ? put_integer(out, label->owner, OWNER_BYTES) : out;
}

static bool take_label(struct text *rest, struct label *label, uint64_t *more)
{
    if (!take_integer(rest, 1, more))
        return false;
    *label = (struct label){.class = *more % (1U << CLASS_BITS)};
    *more >>= CLASS_BITS;
    return label->class < COUNTER_CLASSES &&
           (!label_traits(label)->has_owner || take_integer(rest, OWNER_BYTES, &label->owner));
}

static size_t most_meter_bytes(const struct receipt_meter *meter)
{
    return meter ? meter->subject.size + meter->org.size +
                       (METER_VARINTS + 3 * meter->parts.count) * MAX_VARINT_BYTES
                 : 0;
}

static char *put_meter(char *out, const struct receipt_meter *meter, const struct rate *rate)
{
    out = put_varint(put_varint(out, meter->overage << 1 | rate->is_unlimited), rate->anchor_ms);
    out = put_varint(put_varint(out, meter->payer), meter->paid);
    out = put_varint(put_sized(put_sized(out, meter->subject), meter->org), meter->parts.count);
    for (size_t i = 0; i < meter->parts.count; i++) {
        const struct recorded_part *part = &meter->parts.items[i];
        out = put_varint(put_varint(put_varint(out, part->from_ms), part->used), part->prepaid);
    }
    return out;
}

static bool take_meter(struct arena *arena, struct text *rest, struct receipt_entry *entry)
{
    struct receipt_meter *meter = entry->meter = ARENA_NEW(arena, struct receipt_meter, 1);
    uint64_t flags, count;
    if (!take_varint64(rest, &flags) || !take_varint64(rest, &entry->rate.anchor_ms) ||
        !take_varint64(rest, &meter->payer) || !take_varint64(rest, &meter->paid) ||
        !take_sized(rest, &meter->subject) || !take_sized(rest, &meter->org) ||
        !take_varint64(rest, &count))
        return false;
    meter->overage = (enum overage)(flags >> 1);
    entry->rate.is_unlimited = flags & 1;
    for (struct recorded_part part; meter->parts.count < count;) {
        if (!take_varint64(rest, &part.from_ms) || !take_varint64(rest, &part.used) ||
            !take_varint64(rest, &part.prepaid))
            return false;
        *ARENA_PUSH(arena, meter->parts.items, meter->parts.count) = part;
    }
    return true;
}

struct text receipt_write(struct arena *arena, const struct receipt *receipt)
{
    size_t most_bytes = (receipt->count + 1) * (sizeof(struct receipt_entry) + MAX_VARINT_BYTES) +
                        receipt->holder.size + receipt->org.size;
    for (size_t i = 0; i < receipt->count; i++)
        most_bytes += most_meter_bytes(receipt->entries[i].meter);
    char *start = arena_alloc(arena, most_bytes);
    char *out = put_integer(put_label(start, &receipt->label, receipt->org.size > 0),
                            receipt->charged_at_ms, EXPIRY_BYTES);
    out = put_varint(out, receipt->lifetime_ms);
    if (receipt->org.size)
        out = put_sized(put_sized(out, receipt->holder), receipt->org);
    for (const struct receipt_entry *entry = receipt->entries;
         entry < receipt->entries + receipt->count; entry++) {
        const struct rate *rate = &entry->rate;
        out = put_integer(
            put_label(out, &entry->label, rate->calendar | (entry->meter ? HAS_METER : 0)),
            entry->identity, sizeof entry->identity);
        out = text_put(out, (struct text){(const char *)&entry->key, sizeof entry->key});
        out = put_varint(put_varint(out, rate->count), rate->period_ms);
        out = put_varint(put_varint(out, rate->capacity == rate->count ? 0 : rate->capacity),
                         entry->charged);
        if (entry->meter)
            out = put_meter(out, entry->meter, rate);
    }
    return (struct text){start, (size_t)(out - start)};
}

static bool take_entry(struct arena *arena, struct text *rest, struct receipt_entry *entry)
{
    struct rate *rate = &entry->rate;
    uint64_t calendar;
    if (!take_label(rest, &entry->label, &calendar) ||
        !take_integer(rest, sizeof entry->identity, &entry->identity) ||
        rest->size < sizeof entry->key)
        return false;
    memcpy(&entry->key, rest->data, sizeof entry->key);
    *rest = text_skip(*rest, sizeof entry->key);
    *rate = (struct rate){.calendar = (enum calendar_unit)(calendar & ~HAS_METER)};
    bool is_read = take_varint64(rest, &rate->count) && take_varint64(rest, &rate->period_ms) &&
                   take_varint64(rest, &rate->capacity) && take_varint64(rest, &entry->charged);
    rate->capacity = rate->capacity ? rate->capacity : rate->count;
    entry->meter = NULL;
    return is_read &&
           (calendar & HAS_METER ? take_meter(arena, rest, entry) : rate->count && rate->period_ms);
}

bool receipt_read(struct arena *arena, struct text bytes, struct receipt *receipt)
{
    *receipt = (struct receipt){0};
    uint64_t has_org;
    if (!take_label(&bytes, &receipt->label, &has_org) ||
        !take_integer(&bytes, EXPIRY_BYTES, &receipt->charged_at_ms) ||
        !take_varint64(&bytes, &receipt->lifetime_ms) ||
        (has_org && (!take_sized(&bytes, &receipt->holder) || !take_sized(&bytes, &receipt->org))))
        return false;
    size_t most = bytes.size / (sizeof(uint64_t) + sizeof(struct counter_key)) + 1;
    receipt->entries = arena_alloc(arena, most * sizeof *receipt->entries);
    while (take_entry(arena, &bytes, &receipt->entries[receipt->count]))
        receipt->count++;
    return true;
}

static struct counter_key signature_of(const struct store *store, const struct counter_key *key)
{
    char subject[sizeof "receipt" + sizeof *key] = "receipt";
    memcpy(subject + sizeof "receipt", key, sizeof *key);
    return store_key(store, (struct text){subject, sizeof subject});
}

struct text receipt_format(struct arena *arena, const struct store *store,
                           const struct counter_key *key)
{
    struct signed_key bytes = {*key, signature_of(store, key)};
    char *text = arena_alloc(arena, sizeof PREFIX + RECEIPT_CHARS);
    sodium_bin2base64(text_put(text, TEXT(PREFIX)), RECEIPT_CHARS + 1,
                      (const unsigned char *)&bytes, sizeof bytes, ENCODING);
    return text_of(text);
}

bool receipt_parse(const struct store *store, struct text text, struct counter_key *key)
{
    struct signed_key bytes;
    if (!text_take_prefix(&text, PREFIX) || text.size != RECEIPT_CHARS ||
        sodium_base642bin((unsigned char *)&bytes, sizeof bytes, text.data, text.size, NULL, NULL,
                          NULL, ENCODING) != 0)
        return false;
    *key = bytes.key;
    struct counter_key signature = signature_of(store, key);
    return sodium_memcmp(&signature, &bytes.signature, sizeof signature) == 0;
}

bool receipt_make_cell(struct decision *decision, struct cell *cell)
{
    bool is_needed = false;
    for (size_t i = 0; i < decision->match_count + decision->unlimited_count; i++) {
        const struct limit *limit = decision->matches[i].limit;
        decision->receipt_lifetime_ms = MAX(decision->receipt_lifetime_ms, limit->settle_within_ms);
        is_needed |= limit->settle_within_ms && !limit->is_shadow;
    }
    if (!decision->receipt_lifetime_ms || !decision->is_let_in)
        return true;
    /* So that both take one lock, or one trip to one node. */
    *cell = (struct cell){counter_key_beside(&decision->matches->cells->key),
                          .label = caller_label(decision)};
    cell->label.class = cell->label.class == COUNTER_HOLDERS_VALUE ? COUNTER_HOLDERS_RECEIPT
                                                                   : COUNTER_STRANGERS_RECEIPT;
    struct store_session *session = decision->decider->session;
    if (session->memory.is_high && session->store->methods->sharing(session->store, &cell->label))
        return !is_needed;
    decision->receipt = cell;
    return true;
}

static struct receipt_meter *keep_meter(struct arena *arena, const struct match *match)
{
    const struct meter *meter = match->meter;
    if (!meter && !match->rate.anchor_ms)
        return NULL;
    struct receipt_meter *kept = ARENA_NEW(arena, struct receipt_meter, 1);
    if (!meter)
        return kept;
    *kept = (struct receipt_meter){meter->overage, meter->payer ? meter->payer->limit->identity : 0,
                                   .paid = meter->paid};
    if (match->limit->pays_only_overage)
        kept->overage = OVERAGE_PREPAID;
    /* Without a subject, a Settle tells no thresholds, as is right for a shared budget. */
    if (meter->totals || (meter->notice && !match->sharing) || match->limit->algorithm == &prepaid)
        kept->subject = meter_subject(match);
    if (match->limit->thresholds.count && match->limit->scope == SCOPE_HOLDER)
        kept->org = meter->org;
    if (meter->totals)
        *ARENA_PUSH(arena, kept->parts.items, kept->parts.count) =
            (struct recorded_part){meter->recorded_from_ms, match->cost, meter->paid};
    return kept;
}

void receipt_issue(struct decision *decision)
{
    struct cell *cell = decision->receipt;
    size_t count = decision->match_count + decision->unlimited_count;
    struct receipt receipt = {cell->label, decision->now.wall_ms, decision->receipt_lifetime_ms,
                              .entries =
                                  arena_alloc(decision->arena, count * sizeof *receipt.entries)};
    for (const struct match *match = decision->matches; match < decision->matches + count;
         match++) {
        bool is_counted = !match->rate.is_unlimited && match->is_open;
        /* Totals go with its own counter, so they do not settle a shared one. */
        bool is_recorded = match->meter && match->meter->totals;
        const struct cell *counter = is_recorded ? match->cells : match->cell;
        if (match->limit->scope == SCOPE_ORG && !match->rate.is_concurrent) {
            receipt.holder = decision->caller.holder;
            receipt.org = decision->caller.org;
        }
        if (is_counted || is_recorded)
            receipt.entries[receipt.count++] = (struct receipt_entry){
                match->limit->identity,
                counter->key,
                counter->label,
                match->rate,
                !is_counted || match->verdict == VERDICT_FITS ? match->cost : 0,
                keep_meter(decision->arena, match)};
    }
    cell->edit = (struct edit){true, 0, receipt_write(decision->arena, &receipt),
                               decision->now.steady_ms + receipt.lifetime_ms};
    decision->receipt_key = &cell->key;
}
