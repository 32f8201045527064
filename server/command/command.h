/* A subcommand: its help, its flags, and what it runs. */
#pragma once

#include "base/buffer.h"

/* They mean the same for every command. */
enum exit_code {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_REFUSED = 3, /* the call would not be allowed */
    EXIT_NOT_FOUND = 4,
    EXIT_UNREACHABLE = 5,
};

struct flag {
    const char *name;
    const char *value; /* what its value is called; NULL for a switch */
    const char *help;
    bool is_from_environment; /* RATION_<NAME> stands in for it */
};

struct arguments {
    const struct command *command;
    struct arena *arena;
    struct given_flag {
        const char *name;
        const char *value;
    } * flags; /* in the order given */
    size_t flag_count;
    char **operands;
    size_t operand_count;
};

#define FLAG_GROUPS 4

struct command {
    const char *name; /* may be two words */
    const char *operands;
    size_t min_operands;
    size_t max_operands;
    const char *summary;
    const char *details;
    const struct flag *flags[FLAG_GROUPS]; /* each ends in a zeroed flag */
    enum exit_code (*run)(const struct arguments *arguments);
};

/* Runs it, or prints its help or what is wrong with the words. `argv[0]` is skipped. */
enum exit_code command_run(const struct command *command, int argc, char **argv);

/* The last value given, else the environment's, else `usual`. A switch has the value "". */
const char *flag_value(const struct arguments *arguments, const char *name, const char *usual);
/* Splits the next NAME=VALUE of a repeated flag. Start with `*cursor` at 0. */
bool flag_next_pair(const struct arguments *arguments, const char *flag, size_t *cursor,
                    struct text *name, struct text *value);
/* Leaves `*number` alone if the flag is not given. False after a usage error. */
bool flag_number(const struct arguments *arguments, const char *name, uint64_t least, uint64_t most,
                 uint64_t *number);
/* Likewise, for a size such as 512MiB. */
bool flag_bytes(const struct arguments *arguments, const char *name, uint64_t least,
                uint64_t *bytes);

/* Prints it, with a pointer to the help, and returns EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) enum exit_code usage_error(const struct arguments *arguments,
                                                                 const char *format, ...);

extern const struct command serve_command;
extern const struct command validate_command;
extern const struct command replay_command;
extern const struct command backup_command;
extern const struct command migrate_command;
extern const struct command ready_command;
extern const struct command token_command;
extern const struct command events_command;
/* These end in a zeroed command. */
extern const struct command inspect_commands[];
extern const struct command account_commands[];
extern const struct command key_commands[];
extern const struct command billing_commands[];
extern const struct command transfer_commands[];
