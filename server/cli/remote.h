/* Calls to a running server's admin port. */
#pragma once

#include "command/command.h"
#include "wire/admin.h"

extern const struct flag remote_flags[];

struct remote {
    const struct arguments *arguments;
    void *curl;
    struct curl_slist *headers;
    const char *url;
    bool prints_json;
    bool may_be_missing; /* "not found" is then not printed */
    enum exit_code code; /* of the last failure */
};

/* `address` overrides --admin unless it is NULL. False after printing why. Either way, close it. */
bool remote_open(struct remote *remote, const struct arguments *arguments, const char *address);
/* Returns its `code`. */
enum exit_code remote_close(struct remote *remote);

/* The reply, in `arena`; or NULL after printing why there is none. */
void *remote_call(struct remote *remote, struct arena *arena, const char *method,
                  const void *request, const ProtobufCMessageDescriptor *reply);

/* How a command shows a reply to people. What it returns is the exit code, with --json too. */
struct presenter {
    const ProtobufCMessageDescriptor *reply;
    void (*print)(struct arena *arena, const void *reply);
    enum exit_code (*judge)(const void *reply); /* may be NULL */
};

/* The whole of a command that makes one call. */
enum exit_code remote_run(const struct arguments *arguments, const char *method,
                          const void *request, const struct presenter *presenter);

void print_json(const void *message);

/* A flag's value, or empty, for a message. */
ProtobufCBinaryData flag_wire(const struct arguments *arguments, const char *name);
/* Sets the message's `disabled` from --disabled or --enabled. False after a usage error. */
bool flag_disabled(const struct arguments *arguments, void *message);
/* The values of --clear. Returns how many. */
size_t flag_clears(const struct arguments *arguments, ProtobufCBinaryData **fields);
