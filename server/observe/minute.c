#include "observe/minute.h"

#include "base/bounds.h"
#include "base/memory.h"
#include "base/timestamp.h"
#include "observe/note.h"

#include <assert.h>
#include <stdlib.h>

#define MAX_ROW_KEY_BYTES (4 + 4 * (MAX_NAME_BYTES + 1))

struct note {
    struct note_head head;
    struct text texts[NOTE_TEXTS];
};

/* Its counts are those since it was last saved. */
struct counted_row {
    struct text key;
    ActivityRow row;
    enum row_kind kind;
    bool is_unsaved;
    unsigned kept_refusals;
    unsigned terms_room; /* in the block that holds its plan, orgs and subscription */
};

static bool is_by_holder(enum row_kind kind)
{
    return kind == ROW_HOLDER_ALLOWED || kind == ROW_HOLDER_REFUSED ||
           (kind >= ROW_REFUSAL && kind != ROW_IP_LIMITED);
}

static bool is_by_ip(enum row_kind kind)
{
    return kind == ROW_IP_ALLOWED || kind == ROW_IP_REFUSED ||
           (kind >= ROW_REFUSAL && kind <= ROW_IP_LIMITED) || kind == ROW_NEAR;
}

static ProtobufCBinaryData keep(struct minute *minute, const struct note *note, enum note_text text,
                                bool is_wanted)
{
    return to_wire(is_wanted && note->texts[text].size
                       ? arena_copy(&minute->arena, note->texts[text])
                       : TEXT(""));
}

/* What the latest call gave. Their block is used again, however often they change. */
static void take_terms(struct minute *minute, struct counted_row *counted, const struct note *note)
{
    ActivityRow *row = &counted->row;
    uint32_t call_ms = (uint32_t)(note->head.wall_ms - row->at_ms);
    if (call_ms < row->last_call_ms)
        return;
    row->last_call_ms = call_ms;
    row->until_ms =
        note->head.wait_seconds ? note->head.wall_ms + note->head.wait_seconds * SECOND_MS : 0;
    ProtobufCBinaryData *const members[] = {&row->plan, &row->org, &row->subscription,
                                            &row->member_of, &row->detail};
    const struct text *texts = &note->texts[NOTE_PLAN];
    _Static_assert(NOTE_DETAIL - NOTE_PLAN + 1 == COUNT_OF(members), "they are adjacent");
    size_t size = texts[0].size + texts[1].size + texts[2].size + texts[3].size + texts[4].size;
    char *out = (char *)row->plan.data;
    if (!size && !out)
        return;
    if (!out || size > counted->terms_room) {
        counted->terms_room = (unsigned)MAX(size, 2UL * counted->terms_room);
        out = arena_alloc(&minute->arena, counted->terms_room);
    }
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        *members[i] = to_wire((struct text){out, texts[i].size});
        out = text_put(out, texts[i]);
    }
}

static struct counted_row *new_row(struct minute *minute, enum row_kind kind,
                                   const struct note *note)
{
    struct counted_row *counted = arena_alloc(&minute->arena, sizeof *counted);
    *counted = (struct counted_row){.row = RATION__V1__ACTIVITY_ROW__INIT, .kind = kind};
    ActivityRow *row = &counted->row;
    row->at_ms = note->head.wall_ms - (kind == ROW_REFUSAL ? 0 : note->head.wall_ms % MINUTE_MS);
    row->status = note->head.status;
    row->others = kind == ROW_OTHERS;
    row->holder = keep(minute, note, NOTE_HOLDER, is_by_holder(kind));
    row->key_id = keep(minute, note, NOTE_KEY_ID, is_by_holder(kind));
    if (kind > ROW_OTHERS)
        take_terms(minute, counted, note);
    if (kind > ROW_OTHERS && kind != ROW_NEAR && note->head.status != 200 && !note->head.spent)
        SET_OPTIONAL(row, until_ms, row->until_ms);
    if (kind == ROW_NEAR)
        SET_OPTIONAL(row, used_percent, 0);
    if (note->head.is_descriptor && is_by_holder(kind))
        SET_OPTIONAL(row, is_descriptor, true);
    if (note->head.has_known_key && is_by_holder(kind))
        SET_OPTIONAL(row, known_key, true);
    if (kind == ROW_ORG_SPENT)
        SET_OPTIONAL(row, spent, 0);
    row->ip = keep(minute, note, NOTE_IP, is_by_ip(kind));
    row->cause = keep(minute, note, NOTE_CAUSE, true);
    row->request_id = keep(minute, note, NOTE_REQUEST_ID, kind > ROW_OTHERS);
    return counted;
}

/* Refusals come first, and a holder's have a room of their own. */
static bool has_room(const struct minute *minute, enum row_kind kind, const struct note *note)
{
    size_t most = minute->max_callers;
    if (kind == ROW_NEAR)
        return minute->near.count < most / 4 ||
               !(note->texts[NOTE_HOLDER].size || note->texts[NOTE_IP].size);
    if (kind == ROW_HOLDER_REFUSED)
        return minute->refused_holders < most + most / 8 || minute->rows.count < most + most / 2;
    return kind <= ROW_OTHERS ||
           minute->rows.count < most + (is_by_ip(kind) && kind != ROW_IP_ALLOWED ? most / 4 : 0);
}

static struct text row_key(char bytes[MAX_ROW_KEY_BYTES], enum row_kind kind,
                           const struct note *note)
{
    assert(note->texts[NOTE_CAUSE].size + note->texts[NOTE_HOLDER].size +
               note->texts[kind == ROW_NEAR ? NOTE_DETAIL : NOTE_KEY_ID].size +
               note->texts[NOTE_IP].size + 7 <=
           MAX_ROW_KEY_BYTES);
    char *end = put_integer(
        bytes, (note->head.wall_ms / MINUTE_MS % 2) << 24 | (uint64_t)note->head.status << 8 | kind,
        4);
    end = text_put(end, note->texts[NOTE_CAUSE]);
    *end++ = '\0';
    if (is_by_holder(kind)) {
        end = text_put(end, note->texts[NOTE_HOLDER]);
        *end++ = '\0';
        end = text_put(end, note->texts[kind == ROW_ORG_SPENT ? NOTE_MEMBER_OF
                                        : kind == ROW_NEAR    ? NOTE_DETAIL
                                                              : NOTE_KEY_ID]);
    }
    if (is_by_ip(kind)) {
        *end++ = '\0';
        end = text_put(end, note->texts[NOTE_IP]);
    }
    return (struct text){bytes, (size_t)(end - bytes)};
}

static struct counted_row *find_row_by_key(struct minute *minute, enum row_kind kind,
                                           const struct note *note, struct text key)
{
    struct map *rows = kind == ROW_NEAR ? &minute->near : &minute->rows;
    struct counted_row *counted = map_find(rows, key);
    if (counted || !has_room(minute, kind, note))
        return counted;
    key = arena_copy(&minute->arena, key);
    counted = new_row(minute, kind, note);
    counted->key = key;
    minute->refused_holders += kind == ROW_HOLDER_REFUSED;
    rows->arena = &minute->arena;
    map_put(rows, counted);
    return counted;
}

static struct counted_row *find_row(struct minute *minute, enum row_kind kind,
                                    const struct note *note)
{
    char bytes[MAX_ROW_KEY_BYTES];
    return find_row_by_key(minute, kind, note, row_key(bytes, kind, note));
}

/* ROW_TOTAL or ROW_OTHERS. Most calls were allowed, and count in the same one as the last. */
static struct counted_row *find_sum(struct minute *minute, enum row_kind kind,
                                    const struct note *note)
{
    if (note->head.status != 200)
        return find_row(minute, kind, note);
    struct counted_row **last = &minute->last_allowed_sums[kind];
    if (!*last || note->head.wall_ms - (*last)->row.at_ms >= MINUTE_MS)
        *last = find_row(minute, kind, note);
    return *last;
}

static void mark_unsaved(struct minute *minute, struct counted_row *counted)
{
    if (counted->is_unsaved)
        return;
    if (minute->unsaved_count == minute->unsaved_room) {
        minute->unsaved_room = 2 * minute->unsaved_room + 64;
        minute->unsaved =
            must(reallocarray(minute->unsaved, minute->unsaved_room, sizeof *minute->unsaved));
    }
    minute->unsaved[minute->unsaved_count++] =
        (struct history_entry){.kind = counted->kind, .row = &counted->row};
    counted->is_unsaved = true;
}

static void count(struct minute *minute, struct counted_row *counted, uint64_t calls)
{
    ActivityRow *row = &counted->row;
    if (calls)
        mark_unsaved(minute, counted);
    *(row->status == 200 ? &row->allowed : &row->refused) += calls;
}

/* A row's first refusal, which is its sample, can always be found. */
static void keep_refusal(struct minute *minute, struct counted_row *counted,
                         const struct note *note)
{
    if (!note->texts[NOTE_REQUEST_ID].size || counted->kept_refusals >= MAX_KEPT_REFUSALS_PER_ROW ||
        (counted->kept_refusals &&
         minute->kept_refusals >= MIN(MAX_KEPT_REFUSALS, minute->max_callers)))
        return;
    minute->kept_refusals += counted->kept_refusals++ > 0;
    count(minute, new_row(minute, ROW_REFUSAL, note), 1);
}

static enum row_kind own_kind(const struct note *note)
{
    if (note->head.spent || note->head.used_percent)
        return note->head.spent ? ROW_ORG_SPENT : ROW_NEAR;
    if (note->texts[NOTE_HOLDER].size)
        return note->head.status == 200 ? ROW_HOLDER_ALLOWED : ROW_HOLDER_REFUSED;
    return note->head.status == 200 ? ROW_IP_ALLOWED : ROW_IP_REFUSED;
}

/* Those that find no room are summed under their limit, so that a ranking can say so. */
static void count_nearness(struct minute *minute, struct counted_row *own, const struct note *note)
{
    if (!own) {
        struct note rest = {note->head, {[NOTE_CAUSE] = note->texts[NOTE_CAUSE]}};
        own = must(find_row(minute, ROW_NEAR, &rest));
        own->row.others = true;
    }
    count(minute, own, 1);
    own->row.used_percent = MAX(own->row.used_percent, note->head.used_percent);
}

static void count_note(struct minute *minute, const struct note *note, struct text own_key)
{
    struct counted_row *own = find_row_by_key(minute, own_kind(note), note, own_key);
    if (note->head.used_percent) {
        count_nearness(minute, own, note);
        return;
    }
    if (note->head.spent) {
        if (own) {
            mark_unsaved(minute, own);
            own->row.spent += note->head.spent;
        }
        return;
    }
    count(minute, own ? own : find_sum(minute, ROW_OTHERS, note), 1);
    count(minute, find_sum(minute, ROW_TOTAL, note), 1);
    if (own)
        take_terms(minute, own, note);
    if (own && note->head.status != 200)
        keep_refusal(minute, own, note);
    bool has_both = note->texts[NOTE_HOLDER].size && note->texts[NOTE_IP].size;
    struct counted_row *by_ip = has_both ? find_row(minute, ROW_IP_HOLDER_REFUSED, note) : NULL;
    if (by_ip) {
        count(minute, by_ip, 1);
        take_terms(minute, by_ip, note);
    }
    if (has_both && note->head.is_limited_per_ip &&
        (by_ip = find_row(minute, ROW_IP_LIMITED, note)))
        count(minute, by_ip, 1);
}

static bool take_note(struct minute *minute, struct text *notes, struct note *note)
{
    if (!notes->size)
        return false;
    memcpy(&note->head, notes->data, sizeof note->head);
    uint64_t number = note->head.wall_ms / MINUTE_MS;
    /* Another thread's notes may still be from the minute before. */
    if (minute->number && number != minute->number && number + 1 != minute->number)
        return false;
    minute->number = MAX(minute->number, number);
    const char *at = notes->data + sizeof note->head;
    for (size_t i = 0; i < NOTE_TEXTS; at += note->head.sizes[i++])
        note->texts[i] = (struct text){at, note->head.sizes[i]};
    *notes = text_skip(*notes, (size_t)(at - notes->data));
    return true;
}

void minute_take_notes(struct minute *minute, struct text *notes)
{
    enum {
        GROUP = 16
    }; /* read ahead, so that their cache misses overlap */
    struct note group[GROUP];
    struct text keys[GROUP];
    char key_bytes[GROUP][MAX_ROW_KEY_BYTES];
    for (size_t size = GROUP; size == GROUP;) {
        for (size = 0; size < GROUP && take_note(minute, notes, &group[size]); size++)
            keys[size] = row_key(key_bytes[size], own_kind(&group[size]), &group[size]);
        struct map_hint hints[GROUP];
        for (size_t i = 0; i < size; i++)
            hints[i] = map_prefetch(&minute->rows, keys[i]);
        for (size_t i = 0; i < size; i++)
            map_prefetch_item(hints[i], sizeof(struct counted_row));
        for (size_t i = 0; i < size; i++)
            count_note(minute, &group[i], keys[i]);
    }
}

void minute_add_others(struct minute *minute, uint64_t allowed, uint64_t refused)
{
    for (int is_refused = 0; is_refused < 2 && (allowed || refused); is_refused++) {
        struct note note = {
            .head = {.wall_ms = minute->number * MINUTE_MS, .status = is_refused ? 429 : 200}};
        note.texts[NOTE_CAUSE] = is_refused ? TEXT("(not recorded)") : TEXT("");
        count(minute, find_row(minute, ROW_OTHERS, &note), is_refused ? refused : allowed);
        count(minute, find_row(minute, ROW_TOTAL, &note), is_refused ? refused : allowed);
    }
}

void minute_mark_saved(struct minute *minute)
{
    for (size_t i = 0; i < minute->unsaved_count; i++) {
        ActivityRow *row = (ActivityRow *)minute->unsaved[i].row;
        row->allowed = row->refused = 0;
        row->spent = 0;
        CONTAINER_OF(row, struct counted_row, row)->is_unsaved = false;
    }
    minute->unsaved_count = 0;
}

void minute_clear(struct minute *minute)
{
    arena_free(&minute->arena);
    free(minute->unsaved);
    *minute = (struct minute){.max_callers = minute->max_callers};
}
