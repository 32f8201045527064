#include "command/command.h"

#include "base/escape.h"
#include "base/log.h"
#include "base/suggest.h"
#include "disk/folder.h"

#include <assert.h>
#include <errno.h>
#include <sodium.h>
#include <stdio.h>

#define MAX_COMMANDS 48

static const struct command *commands[MAX_COMMANDS] = {&serve_command, &validate_command,
                                                       &replay_command};
static size_t command_count = 3;

static void add_command(const struct command *command)
{
    assert(command_count < MAX_COMMANDS);
    commands[command_count++] = command;
}

static void add_commands(const struct command *more)
{
    for (; more->name; more++)
        add_command(more);
}

static bool is_in_group(const struct command *command, const char *group)
{
    struct text name = text_of(command->name);
    return !group || text_is(text_take_until(&name, ' '), group);
}

static void print_commands(FILE *out, const char *group)
{
    fprintf(out, "ration tells API gateways whether a request may pass.\n\nUsage: ration COMMAND "
                 "[FLAGS]\n\nCommands:\n");
    for (size_t i = 0; i < command_count; i++)
        if (is_in_group(commands[i], group))
            fprintf(out, "  %-15s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(out, "\nRun `ration COMMAND --help` for more, or `ration --version`.\n");
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static enum exit_code complain_of_command(int argc, char **argv)
{
    struct suggestion suggestion = {.given = text_of(argv[1])};
    for (size_t i = 0; i < command_count; i++) {
        if (is_in_group(commands[i], argv[1])) {
            bool wants_help = argc > 2 && is_help(argv[2]);
            print_commands(wants_help ? stdout : stderr, argv[1]);
            return wants_help ? EXIT_OK : EXIT_USAGE;
        }
        struct text name = text_of(commands[i]->name);
        suggestion_offer(&suggestion, text_take_until(&name, ' '));
    }
    struct arena arena = {0};
    fprintf(stderr, "ration: unknown command %s%s\nRun `ration --help` for the list.\n",
            quoted(&arena, suggestion.given), suggestion_hint(&suggestion, &arena));
    arena_free(&arena);
    return EXIT_USAGE;
}

static enum exit_code dispatch(int argc, char **argv)
{
    if (argc < 2 || (argc == 2 && is_help(argv[1]))) {
        print_commands(argc < 2 ? stderr : stdout, NULL);
        return argc < 2 ? EXIT_USAGE : EXIT_OK;
    }
    if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "version") == 0) {
        printf("ration %s (data format %d, or %d for a replica)\n", RATION_VERSION, SINGLE_FORMAT,
               REPLICA_FORMAT);
        return EXIT_OK;
    }
    if (is_help(argv[1])) { /* `ration help serve` is `ration serve --help` */
        memmove((void *)(argv + 1), (void *)(argv + 2), (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
    }
    for (size_t i = 0; i < command_count; i++) {
        struct text second = text_of(commands[i]->name);
        if (!text_is(text_take_until(&second, ' '), argv[1]))
            continue;
        int words = second.size ? 2 : 1;
        if (!second.size || (argc > 2 && text_is(second, argv[2])))
            return command_run(commands[i], argc - words, argv + words);
    }
    return complain_of_command(argc, argv);
}

int main(int argc, char **argv)
{
    if (sodium_init() < 0) {
        log_error("the system has no source of random numbers");
        return EXIT_FAILED;
    }
    add_commands(inspect_commands);
    add_commands(account_commands);
    add_commands(key_commands);
    add_commands(billing_commands);
    add_command(&events_command);
    add_commands(transfer_commands);
    add_command(&backup_command);
    add_command(&migrate_command);
    add_command(&token_command);
    add_command(&ready_command);
    enum exit_code code = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_error("cannot write the output: %s", strerror(errno));
        code = EXIT_FAILED;
    }
    arena_drop_spares();
    return (int)code;
}
