#include "command/token_files.h"

#include "base/log.h"

#include <stdio.h>

const struct token_file token_files[ACCESS_OPEN] = {
    [ACCESS_GATEWAY] = {"gateway", "token-file", "gateway.token"},
    [ACCESS_ADMIN] = {"admin", "admin-token-file", "admin.token"},
    [ACCESS_METRICS] = {"metrics", "metrics-token-file", "metrics.token"},
};

const char *token_file_path(const struct arguments *arguments, enum access access)
{
    const char *data = flag_value(arguments, "data", NULL);
    return flag_value(
        arguments, token_files[access].flag,
        data ? arena_printf(arguments->arena, "%s/%s", data, token_files[access].usual_name)
             : NULL);
}

static enum exit_code print_token(const struct arguments *arguments)
{
    enum access access = 0;
    while (arguments->operand_count && access < ACCESS_OPEN &&
           strcmp(arguments->operands[0], token_files[access].kind) != 0)
        access++;
    if (access == ACCESS_OPEN)
        return usage_error(arguments, "a token is for the gateway, admin or metrics");
    const char *path = token_file_path(arguments, access);
    if (!path)
        return usage_error(arguments, "it needs --data DIR");
    struct token_list tokens = {0};
    const char *problem = token_list_read(arguments->arena, path, true, &tokens);
    if (problem)
        log_error("%s", problem);
    else
        puts(token_list_strongest(&tokens).data);
    return problem ? EXIT_FAILED : EXIT_OK;
}

static const struct flag flags[] = {
    {"data", "DIR", "the server's data folder", true},
    {"token-file", "FILE", "as the server was given it", true},
    {"admin-token-file", "FILE", "likewise", true},
    {"metrics-token-file", "FILE", "likewise", true},
    {0},
};

const struct command token_command = {
    .name = "token",
    .operands = "[gateway|admin|metrics]",
    .max_operands = 1,
    .summary = "Print one of a server's tokens; by default the gateways'",
    .details = "Example:\n  docker exec ration ration token admin",
    .flags = {flags},
    .run = print_token,
};
