#include "command/command.h"

#include "base/bounds.h"
#include "base/escape.h"
#include "base/memory.h"
#include "base/suggest.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FLAGS 48
#define FIRST_FLAG_CODE 256

static size_t list_flags(const struct command *command, const struct flag *flags[MAX_FLAGS])
{
    size_t count = 0;
    for (size_t group = 0; group < FLAG_GROUPS; group++)
        for (const struct flag *flag = command->flags[group]; flag && flag->name; flag++)
            flags[count++] = flag;
    return count;
}

static void print_help(const struct command *command, struct arena *arena)
{
    const struct flag *flags[MAX_FLAGS];
    size_t count = list_flags(command, flags);
    printf("%s.\n\nUsage: ration %s%s%s%s\n", command->summary, command->name,
           count ? " [FLAGS]" : "", command->operands ? " " : "",
           command->operands ? command->operands : "");
    if (command->details)
        printf("\n%s\n", command->details);
    printf("\nFlags:\n");
    for (size_t i = 0; i < count; i++)
        printf("  --%-26s %s\n",
               arena_printf(arena, "%s %s", flags[i]->name, flags[i]->value ? flags[i]->value : ""),
               flags[i]->help);
    printf("  --%-26s %s\n", "help", "show this help");
}

enum exit_code usage_error(const struct arguments *arguments, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    const char *name = arguments->command->name;
    fprintf(stderr, "ration %s: %s\nRun `ration %s --help` for its usage.\n", name,
            arena_vprintf(arguments->arena, format, values), name);
    va_end(values);
    return EXIT_USAGE;
}

static enum exit_code complain_of_flag(const struct arguments *arguments, const char *word)
{
    const struct flag *flags[MAX_FLAGS];
    struct text name = text_of(word);
    text_take_while(&name, "-");
    struct suggestion suggestion = {.given = text_take_until(&name, '=')};
    for (size_t i = list_flags(arguments->command, flags); i-- > 0;)
        suggestion_offer(&suggestion, text_of(flags[i]->name));
    return usage_error(arguments, "unknown flag %s%s", quoted(arguments->arena, suggestion.given),
                       suggestion_hint(&suggestion, arguments->arena));
}

static enum exit_code parse_and_run(struct arguments *arguments, int argc, char **argv)
{
    const struct command *command = arguments->command;
    const struct flag *flags[MAX_FLAGS];
    struct option options[MAX_FLAGS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (size_t i = list_flags(command, flags); i-- > 0;)
        options[i + 1] =
            (struct option){flags[i]->name, flags[i]->value ? required_argument : no_argument, NULL,
                            FIRST_FLAG_CODE + (int)i};
    for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (code == 'h') {
            print_help(command, arguments->arena);
            return EXIT_OK;
        }
        if (code == ':')
            return usage_error(arguments, "%s needs a value", argv[optind - 1]);
        if (code < FIRST_FLAG_CODE)
            return complain_of_flag(arguments, optopt && optopt < FIRST_FLAG_CODE
                                                   ? (char[]){(char)optopt, 0}
                                                   : argv[optind - 1]);
        *ARENA_PUSH(arguments->arena, arguments->flags, arguments->flag_count) =
            (struct given_flag){flags[code - FIRST_FLAG_CODE]->name, optarg ? optarg : ""};
    }
    arguments->operands = argv + optind;
    arguments->operand_count = (size_t)(argc - optind);
    if (arguments->operand_count < command->min_operands)
        return usage_error(arguments, "it needs %s", command->operands);
    if (arguments->operand_count > command->max_operands)
        return usage_error(
            arguments, "unexpected %s",
            quoted(arguments->arena, text_of(arguments->operands[command->max_operands])));
    return command->run(arguments);
}

enum exit_code command_run(const struct command *command, int argc, char **argv)
{
    struct arena arena = {0};
    enum exit_code code =
        parse_and_run(&(struct arguments){.command = command, .arena = &arena}, argc, argv);
    arena_free(&arena);
    return code;
}

static const char *from_environment(const struct arguments *arguments, const char *name)
{
    const struct flag *flags[MAX_FLAGS];
    for (size_t i = list_flags(arguments->command, flags); i-- > 0;) {
        if (!flags[i]->is_from_environment || strcmp(flags[i]->name, name) != 0)
            continue;
        char *variable = arena_printf(arguments->arena, "RATION_%s", name);
        for (char *letter = variable; *letter; letter++)
            *letter = (char)(*letter == '-' ? '_' : toupper(*letter));
        const char *value = getenv(variable);
        bool is_off = value && !flags[i]->value &&
                      (strcmp(value, "0") == 0 || strcasecmp(value, "false") == 0);
        return value && *value && !is_off ? value : NULL;
    }
    return NULL;
}

const char *flag_value(const struct arguments *arguments, const char *name, const char *usual)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (strcmp(arguments->flags[i].name, name) == 0)
            return arguments->flags[i].value;
    const char *value = from_environment(arguments, name);
    return value ? value : usual;
}

bool flag_next_pair(const struct arguments *arguments, const char *flag, size_t *cursor,
                    struct text *name, struct text *value)
{
    while (*cursor < arguments->flag_count) {
        const struct given_flag *given = &arguments->flags[(*cursor)++];
        if (strcmp(given->name, flag) == 0) {
            *value = text_of(given->value);
            *name = text_take_until(value, '=');
            return true;
        }
    }
    return false;
}

bool flag_number(const struct arguments *arguments, const char *name, uint64_t least, uint64_t most,
                 uint64_t *number)
{
    const char *value = flag_value(arguments, name, NULL);
    if (!value || (text_to_number(text_of(value), number) && *number >= least && *number <= most))
        return true;
    usage_error(arguments, "--%s takes a whole number from %lu to %lu", name, least, most);
    return false;
}

bool flag_bytes(const struct arguments *arguments, const char *name, uint64_t least,
                uint64_t *bytes)
{
    static const char *const units[] = {"k", "m", "g", "t"};
    struct text rest = text_of(flag_value(arguments, name, NULL));
    if (!rest.data)
        return true;
    bool is_number = text_to_number(text_take_while(&rest, DIGITS), bytes);
    rest = text_trim(rest);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (text_take_prefix_folded(&rest, units[i])) {
            is_number &= !__builtin_mul_overflow(*bytes, KIB << 10 * i, bytes);
            text_take_prefix_folded(&rest, "i");
            break;
        }
    }
    text_take_prefix_folded(&rest, "b");
    if (is_number && !rest.size && *bytes >= least && *bytes <= INT64_MAX)
        return true;
    usage_error(arguments, "--%s takes a size such as 512MiB or 2GiB, and at least %luMiB", name,
                least / MIB);
    return false;
}
