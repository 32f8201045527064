#include "cli/command.h"

#include "cli/policy_file.h"

#include <stdio.h>

static void print_count(size_t count, const char *noun, const char *after)
{
    printf("%zu %s%s%s", count, noun, count == 1 ? "" : "s", after);
}

static enum exit_code validate(const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    struct policy *policy = policy_file_load(path, true);
    if (!policy)
        return EXIT_FAILED;
    printf("%s: ok: ", path);
    print_count(policy->limit_count, "limit", ", ");
    print_count(policy->plans.count, "plan", ", ");
    print_count(policy->accounts.by_name[ACCOUNT_ORG].count, "org", ", ");
    print_count(policy->accounts.by_name[ACCOUNT_HOLDER].count, "holder", ", ");
    print_count(policy->accounts.keys.count, "key", "\n");
    policy_free(policy);
    return EXIT_OK;
}

const struct command validate_command = {
    .name = "validate",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Check a policy file",
    .details = "Reports every error with its line and column, and exits with 1 if there is one.",
    .run = validate,
};
