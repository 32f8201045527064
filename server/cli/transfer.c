/* ration import and export. */
#include "cli/remote.h"
#include "input/account_file.h"

#include "base/bounds.h"
#include "base/log.h"

#include <stdio.h>
#include <unistd.h>

static const struct flag import_flags[] = {
    {"orgs", NULL, "the column `name` of a CSV has orgs, not holders", false}, {0}};

static const ImportResult *send_batch(void *remote, struct arena *arena, const Records *batch)
{
    return remote_call(remote, arena, "Import", batch, &DESCRIPTOR_OF(import_result));
}

static enum exit_code run_import(const struct arguments *arguments)
{
    struct remote remote;
    if (!remote_open(&remote, arguments, NULL))
        return remote_close(&remote);
    struct account_file file = {
        .path = arguments->operands[0],
        .names_orgs = flag_value(arguments, "orgs", NULL),
        .import = send_batch,
        .context = &remote,
        .problem_arena = remote.prints_json ? arguments->arena : NULL,
    };
    bool is_read = account_file_import(&file);
    if (is_read && remote.prints_json)
        print_json(&file.total);
    else if (is_read)
        printf("%lu imported, %lu dropped by as_of, %lu skipped as wrong.\n", file.total.applied,
               file.total.dropped, file.skipped_count);
    if (is_read && !remote.prints_json && file.total.unchanged == file.total.applied)
        puts("Nothing changed.");
    if (file.total.created_holders)
        log_warning("made %lu new holders for keys: no record had their names",
                    file.total.created_holders);
    enum exit_code code = remote_close(&remote);
    return code || (is_read && !file.skipped_count) ? code : EXIT_FAILED;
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
     "Store orgs, holders and keys from JSON Lines or CSV",
     "Each line of FILE, or of standard input, is one of\n"
     "  {\"org\":{\"name\":\"acme\",\"plan\":\"pro\",\"subscription\":\"active\"}}\n"
     "  {\"holder\":{\"name\":\"alice\",\"org\":\"acme\"}}\n"
     "  {\"key\":{\"holder\":\"alice\",\"id\":\"ci\",\"hash\":\"sha256:...\"}}\n"
     "Or it is CSV, whose header names the fields, such as one of\n"
     "  org,plan,subscription,paid_until,billing_anchor,disabled,as_of,limits.NAME\n"
     "  holder,org,plan,subscription,paid_until,billing_anchor,disabled,as_of,limits.NAME\n"
     "  holder,id,hash,expires,disabled,revoked,attributes.NAME\n"
     "An empty cell changes nothing. A wrong line is reported by its number and skipped, with\n"
     "the later ones that belong to it, and makes the exit code 1. Importing the same file\n"
     "again changes nothing.",
     {import_flags, remote_flags},
     run_import},
    {"export",
     NULL,
     0,
     0,
     "Print the stored orgs, holders, keys and grants as JSON Lines",
     "`ration import` reproduces them, deletions and cleared fields too, also in an older copy.",
     {remote_flags},
     run_export},
    {0},
};
