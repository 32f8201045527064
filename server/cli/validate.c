#include "command/command.h"

#include "cli/reports.h"
#include "command/policy_file.h"
#include "ratelimit/config.h"

#include <stdio.h>

static const struct flag flags[] = {
    {"against", "ADDR", "also ask the server with this admin port what would change", false},
    {"ratelimit-config", "DIR", "check envoyproxy/ratelimit's files, with or without a FILE",
     false},
    {0}};

static void print_count(size_t count, const char *noun, const char *after)
{
    printf("%zu %s%s%s", count, noun, count == 1 ? "" : "s", after);
}

static void print_policy(const char *path, const struct policy *policy)
{
    printf("%s: ok: ", path);
    print_count(policy->limit_count, "limit", ", ");
    print_count(policy->plans.count, "plan", ", ");
    print_count(policy->accounts.by_name[ACCOUNT_ORG].count, "org", ", ");
    print_count(policy->accounts.by_name[ACCOUNT_HOLDER].count, "holder", ", ");
    print_count(policy->accounts.keys.count, "key", "\n");
}

static void print_ratelimit(const char *folder, const struct ratelimit_config *config)
{
    printf("%s: ok: ", folder);
    print_count(config->file_count, "file", ", ");
    print_count(config->domains.count, "domain", ", ");
    print_count(config->rule_count - config->domains.count, "rule", "\n");
}

static enum exit_code validate(const struct arguments *arguments)
{
    const char *path = arguments->operand_count ? arguments->operands[0] : NULL;
    const char *folder = flag_value(arguments, "ratelimit-config", NULL);
    if (!path && (!folder || flag_value(arguments, "against", NULL)))
        return usage_error(arguments, "it needs the policy's FILE");
    struct policy *policy = policy_files_load(path, folder, true);
    if (!policy)
        return EXIT_FAILED;
    if (flag_value(arguments, "against", NULL)) {
        Ration__V1__Policy request = RATION__V1__POLICY__INIT;
        request.source = to_wire(policy->source);
        enum exit_code code = remote_run(arguments, "DiffPolicy", &request, &diff_report);
        policy_free(policy);
        return code;
    }
    if (path)
        print_policy(path, policy);
    if (folder)
        print_ratelimit(folder, policy->ratelimit);
    policy_free(policy);
    return EXIT_OK;
}

const struct command validate_command = {
    .name = "validate",
    .operands = "[FILE]",
    .max_operands = 1,
    .summary = "Check a policy file",
    .details =
        "Reports every error with its line and column, and exits with 1 if there is one.\n"
        "With --against it lists the changes, the counters that would start afresh, and the\n"
        "stored records that would lose their plan, limit or org; any of the last is an error.\n\n"
        "Example:\n  ration validate next.yaml --against 127.0.0.1:8472 --data /var/lib/ration",
    .flags = {flags, remote_flags},
    .run = validate,
};
