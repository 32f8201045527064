/* ration import and export. */
#include "cli/lines.h"
#include "cli/remote.h"

#include "base/bounds.h"
#include "base/log.h"
#include "wire/json.h"

#include <stdio.h>
#include <unistd.h>

/* Small enough that the journal does not wait long for its turn at the database. */
#define IMPORTED_AT_ONCE 2000

struct import {
    struct remote remote;
    struct lines lines;
    struct arena arena; /* of the batch */
    Records batch;
    uint64_t line_numbers[IMPORTED_AT_ONCE];
    Ration__V1__ImportResult total;
    uint64_t skipped_count;
};

static void skip(struct import *import, uint64_t line_number, const char *problem)
{
    struct arena *arena = import->remote.arguments->arena;
    if (++import->skipped_count <= MAX_REPORTED_LINES)
        lines_complain(&import->lines, line_number, problem);
    if (!import->remote.prints_json)
        return;
    Ration__V1__ImportResult__Problem *entry =
        MESSAGE_ADD(arena, &import->total, problems, DESCRIPTOR_OF(import_result__problem));
    entry->index = (uint32_t)line_number;
    entry->message = to_wire(arena_copy(arena, text_of(problem)));
}

static bool send_batch(struct import *import)
{
    const Ration__V1__ImportResult *result = remote_call(
        &import->remote, &import->arena, "Import", &import->batch, &DESCRIPTOR_OF(import_result));
    if (result) {
        import->total.applied += result->applied;
        import->total.dropped += result->dropped;
        for (size_t i = 0; i < result->n_problems; i++)
            skip(import, import->line_numbers[result->problems[i]->index % IMPORTED_AT_ONCE],
                 arena_copy(&import->arena, from_wire(result->problems[i]->message)).data);
    } else if (import->total.applied) {
        log_error("stopped at line %lu; importing the same file again is safe",
                  import->line_numbers[0]);
    }
    arena_free(&import->arena);
    import->batch = (Records)RATION__V1__RECORDS__INIT;
    return result;
}

static bool import_lines(struct import *import)
{
    Records *batch = &import->batch;
    for (struct text line; lines_next(&import->lines, &line);) {
        const char *problem = LINE_TOO_LONG;
        Record *record = import->lines.is_too_long
                             ? NULL
                             : json_decode(&import->arena, &DESCRIPTOR_OF(record), line, &problem);
        if (record) {
            import->line_numbers[batch->n_records] = import->lines.number;
            *ARENA_PUSH(&import->arena, batch->records, batch->n_records) = record;
        } else {
            skip(import, import->lines.number, problem);
        }
        if ((batch->n_records == IMPORTED_AT_ONCE ||
             import->arena.held_bytes > MAX_MESSAGE_BYTES) &&
            !send_batch(import))
            return false;
    }
    return send_batch(import);
}

static enum exit_code run_import(const struct arguments *arguments)
{
    struct import import = {.batch = RATION__V1__RECORDS__INIT,
                            .total = RATION__V1__IMPORT_RESULT__INIT};
    if (!remote_open(&import.remote, arguments, NULL))
        return remote_close(&import.remote);
    bool is_sent = lines_open(&import.lines, arguments->operands[0], true) && import_lines(&import);
    bool is_read = lines_close(&import.lines);
    if (is_sent && is_read && import.remote.prints_json)
        print_json(&import.total);
    else if (is_sent && is_read)
        printf("%lu imported, %lu dropped by as_of, %lu skipped as wrong.\n", import.total.applied,
               import.total.dropped, import.skipped_count);
    enum exit_code code = remote_close(&import.remote);
    return code || (is_sent && is_read && !import.skipped_count) ? code : EXIT_FAILED;
}

static enum exit_code run_export(const struct arguments *arguments)
{
    struct progress progress = {.is_shown = isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO)};
    struct remote remote;
    const Ration__V1__Status *status =
        remote_open(&remote, arguments, NULL)
            ? remote_call(&remote, arguments->arena, "GetStatus",
                          &(Ration__V1__Empty)RATION__V1__EMPTY__INIT, &DESCRIPTOR_OF(status))
            : NULL;
    Ration__V1__PageRequest request = RATION__V1__PAGE_REQUEST__INIT;
    request.page_size = MAX_PAGE_SIZE;
    uint64_t count = 0;
    for (bool has_more = status; has_more;) {
        struct arena arena = {0};
        const Records *page =
            remote_call(&remote, &arena, "Export", &request, &DESCRIPTOR_OF(records));
        for (size_t i = 0; page && i < page->n_records; i++, count++)
            print_json(page->records[i]);
        progress_show(&progress, count,
                      status->stored_orgs + status->stored_holders + status->stored_keys, count);
        has_more = page && page->next_page_token.len;
        if (has_more)
            request.page_token =
                to_wire(arena_copy(arguments->arena, from_wire(page->next_page_token)));
        arena_free(&arena);
    }
    progress_clear(&progress);
    return remote_close(&remote);
}

const struct command transfer_commands[] = {
    {"import",
     "[FILE]",
     0,
     1,
     "Store orgs, holders and keys from JSON Lines",
     "Each line of FILE, or of standard input, is one of\n"
     "  {\"org\":{\"name\":\"acme\",\"plan\":\"pro\",\"subscription\":\"active\"}}\n"
     "  {\"holder\":{\"name\":\"alice\",\"org\":\"acme\"}}\n"
     "  {\"key\":{\"holder\":\"alice\",\"id\":\"ci\",\"hash\":\"sha256:...\"}}\n"
     "A wrong line is reported by its number and skipped, and makes the exit code 1.\n"
     "Importing the same file again changes nothing.",
     {remote_flags},
     run_import},
    {"export",
     NULL,
     0,
     0,
     "Print the stored orgs, holders and keys as JSON Lines",
     "`ration import` reads them back.",
     {remote_flags},
     run_export},
    {0},
};
