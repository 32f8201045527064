#include "input/account_file.h"

#include "base/bounds.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "input/csv_accounts.h"
#include "input/csv_rows.h"
#include "manage/transfer.h"
#include "wire/json.h"

/* Small enough that the journal does not wait long for its turn at the database. */
#define IMPORTED_AT_ONCE 2000
#define MAX_TITLE_LINES 20
#define NEITHER "neither JSON nor a CSV header with a column `holder`, `org` or `name`"

struct reading {
    struct account_file *file;
    struct lines lines;
    struct skipped_accounts skipped;
    struct arena arena; /* of the batch */
    Records batch;
    uint64_t import_id; /* 0 until a batch is full */
    uint64_t line_numbers[IMPORTED_AT_ONCE];
};

static void skip(struct reading *reading, uint64_t line_number, const char *problem)
{
    struct account_file *file = reading->file;
    if (++file->skipped_count <= MAX_REPORTED_LINES)
        lines_complain(&reading->lines, line_number, problem);
    if (!file->problem_arena)
        return;
    Ration__V1__ImportResult__Problem *entry = MESSAGE_ADD(
        file->problem_arena, &file->total, problems, DESCRIPTOR_OF(import_result__problem));
    entry->index = (uint32_t)line_number;
    entry->message = to_wire(arena_copy(file->problem_arena, text_of(problem)));
}

static bool send_batch(struct reading *reading)
{
    struct account_file *file = reading->file;
    Records *batch = &reading->batch;
    if (reading->import_id)
        batch->import_id =
            to_wire(text_of(arena_printf(&reading->arena, "%lx", reading->import_id)));
    const ImportResult *result = file->import(file->context, &reading->arena, batch);
    for (size_t i = 0; result && batch->n_records && i < result->n_problems; i++) {
        size_t index = result->problems[i]->index % batch->n_records;
        skipped_add(&reading->skipped, batch->records[index]);
        skip(reading, reading->line_numbers[index],
             arena_copy(&reading->arena, from_wire(result->problems[i]->message)).data);
    }
    if (result) {
        file->total.applied += result->applied;
        file->total.unchanged += result->unchanged;
        file->total.dropped += result->dropped;
        file->total.created_holders += result->created_holders;
    } else if (file->total.applied) {
        log_error("stopped at line %lu; importing the same file again is safe",
                  reading->line_numbers[0]);
    }
    arena_free(&reading->arena);
    reading->batch = (Records)RATION__V1__RECORDS__INIT;
    return result;
}

/* `record` may be NULL. False if the import has to stop. */
static bool add_record(struct reading *reading, uint64_t line_number, Record *record,
                       const char *problem)
{
    Records *batch = &reading->batch;
    if (record && !problem)
        problem = skipped_check(&reading->skipped, &reading->arena, record);
    if (problem) {
        skip(reading, line_number, problem);
        if (record)
            skipped_add(&reading->skipped, record);
    } else if (record) {
        reading->line_numbers[batch->n_records] = line_number;
        *ARENA_PUSH(&reading->arena, batch->records, batch->n_records) = record;
    }
    if (batch->n_records < IMPORTED_AT_ONCE && reading->arena.held_bytes <= MAX_MESSAGE_BYTES)
        return true;
    reading->import_id = reading->import_id ? reading->import_id : random_number() | 1;
    return send_batch(reading);
}

/* An unreadable line may have been any account's that it names, so all of those count as skipped.
 */
static void skip_names_in(struct reading *reading, struct text line)
{
    static const char separators[] = "\"',;\t{}:";
    struct arena *arena = &reading->arena;
    struct text start = line;
    text_take_while(&start, "{\"' ");
    if (text_take_prefix(&start, "key"))
        return;
    enum account_kind kind = text_take_prefix(&start, "org") ? ACCOUNT_ORG : ACCOUNT_HOLDER;
    const char *problem;
    json_t *json = json_parse(arena, line, &problem);
    const char *name =
        json_string_value(json_object_get(json_object_get(json, account_kind_names[kind]), "name"));
    skipped_add_name(&reading->skipped, kind, text_of(name));
    json_decref(json);
    const char *copy = arena_copy(arena, line).data;
    /* A name may hold a separator too. */
    for (const char *const *set = (const char *const[]){"\"", separators, NULL}; !name && *set;
         set++)
        for (const char *at = copy; *at; at += strspn(at, *set)) {
            size_t size = strcspn(at, *set);
            skipped_add_name(&reading->skipped, kind, (struct text){at, size});
            at += size;
        }
}

static bool read_json(struct reading *reading, struct text line)
{
    do {
        const char *problem = LINE_TOO_LONG;
        Record *record = reading->lines.is_too_long
                             ? NULL
                             : json_decode(&reading->arena, &DESCRIPTOR_OF(record), line, &problem);
        if (!record)
            skip_names_in(reading, line);
        if (!add_record(reading, reading->lines.number, record, record ? NULL : problem))
            return false;
    } while (lines_next(&reading->lines, &line));
    return true;
}

/* Reads on from `line` while a quote is open. Returns what is wrong, or NULL. */
static const char *read_row(struct reading *reading, struct csv_rows *rows, struct text line)
{
    csv_rows_begin(rows, &reading->arena);
    for (size_t size = line.size; !reading->lines.is_too_long; size += line.size + 1) {
        if (!csv_rows_add_line(rows, line))
            return "a quote stands in the middle of a cell; put the cell in quotes, and double it";
        if (rows->is_whole)
            return NULL;
        if (size > MAX_LINE_BYTES || !lines_next_raw(&reading->lines, &line))
            return "a quote is never closed, and what follows it is lost";
    }
    return LINE_TOO_LONG;
}

static bool read_rows(struct reading *reading, struct csv_rows *rows,
                      const struct csv_columns *columns)
{
    for (struct text line; lines_next_raw(&reading->lines, &line);) {
        uint64_t line_number = reading->lines.number;
        struct text first_line = arena_copy(&reading->arena, line);
        Record *record = NULL;
        const char *problem = read_row(reading, rows, line);
        if (problem)
            skip_names_in(reading, first_line);
        else
            problem = csv_record_read(&reading->arena, columns, rows->cells, rows->count, &record);
        if (!add_record(reading, line_number, record, problem))
            return false;
    }
    return true;
}

/* The separator under which the line names most fields; 0 if it is no header. */
static char find_separator(struct arena *arena, struct text line)
{
    char best = 0;
    size_t best_score = 0;
    for (const char *separator = ",;\t|"; *separator; separator++) {
        struct csv_rows rows;
        csv_rows_open(&rows, *separator);
        csv_rows_begin(&rows, arena);
        size_t score = csv_rows_add_line(&rows, line) && rows.is_whole
                           ? csv_header_score(rows.cells, rows.count)
                           : 0;
        best = (char)(score > best_score ? *separator : best);
        best_score = MAX(score, best_score);
        csv_rows_close(&rows);
    }
    return best;
}

static bool read_csv(struct reading *reading, struct text header, char separator)
{
    struct arena arena = {0};
    struct csv_rows rows;
    struct csv_columns columns;
    csv_rows_open(&rows, separator);
    csv_rows_begin(&rows, &arena);
    csv_rows_add_line(&rows, header);
    const char *problem =
        csv_header_read(&arena, rows.cells, rows.count, reading->file->names_orgs, &columns);
    if (problem)
        lines_complain(&reading->lines, reading->lines.number, problem);
    /* The last batch borrows the names of the columns. */
    bool is_read = !problem && read_rows(reading, &rows, &columns) && send_batch(reading);
    csv_rows_close(&rows);
    arena_free(&arena);
    return is_read;
}

/* A spreadsheet may have a title above its header. */
static bool read_file(struct reading *reading)
{
    uint64_t titles[MAX_TITLE_LINES];
    size_t title_count = 0;
    struct text line;
    while (title_count < MAX_TITLE_LINES && lines_next_raw(&reading->lines, &line)) {
        struct text trimmed = text_trim(line);
        if (reading->lines.is_too_long || text_take_prefix(&trimmed, "{")) {
            for (size_t i = 0; i < title_count; i++)
                skip(reading, titles[i], NEITHER);
            return read_json(reading, line) && send_batch(reading);
        }
        char separator = find_separator(&reading->arena, line);
        if (separator)
            return read_csv(reading, line, separator);
        if (trimmed.size)
            titles[title_count++] = reading->lines.number;
    }
    if (title_count)
        lines_complain(&reading->lines, titles[0], NEITHER);
    return !title_count && send_batch(reading);
}

bool account_file_import(struct account_file *file)
{
    struct reading reading = {file, .batch = RATION__V1__RECORDS__INIT};
    file->total = (ImportResult)RATION__V1__IMPORT_RESULT__INIT;
    bool is_read = lines_open(&reading.lines, file->path, true) && read_file(&reading);
    arena_free(&reading.arena);
    arena_free(&reading.skipped.arena);
    return lines_close(&reading.lines) && is_read;
}
