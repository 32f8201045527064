#include "command/valkey_flags.h"

const struct flag valkey_flags[] = {
    {"valkey", "URL", "share budgets on redis://[USER:PASSWORD@]HOST[:PORT], or rediss://", true},
    {"valkey-login-file", "FILE", "holds its password, or the user and password on two lines",
     true},
    {"valkey-ca", "FILE", "the CA of its certificate (the system's)", true},
    {"valkey-cert", "FILE", "a client certificate to show it", true},
    {"valkey-key", "FILE", "that certificate's private key", true},
    {0},
};

static const char *read_flags(const struct arguments *arguments, struct valkey_target *target)
{
    struct arena *arena = arguments->arena;
    const char *url = flag_value(arguments, "valkey", NULL);
    const char *login = flag_value(arguments, "valkey-login-file", NULL);
    struct tls_files files = {flag_value(arguments, "valkey-cert", NULL),
                              flag_value(arguments, "valkey-key", NULL),
                              flag_value(arguments, "valkey-ca", NULL), .is_client = true};
    bool names_tls_files = files.certificate || files.key || files.ca;
    if (!url)
        return login || names_tls_files ? "the other --valkey flags need --valkey URL" : NULL;
    const char *problem = valkey_target_parse(arena, url, target);
    if (problem)
        return arena_printf(arena, "--valkey: %s", problem);
    if (names_tls_files && !target->uses_tls)
        return "--valkey: with a CA or a certificate, the URL starts with rediss://";
    if (!files.certificate != !files.key)
        return "a client certificate needs both --valkey-cert and --valkey-key";
    if (target->uses_tls)
        target->identity = tls_identity_load(arena, &files, &problem);
    return problem || !login ? problem : valkey_target_read_login(arena, login, target);
}

bool valkey_flags_read(const struct arguments *arguments, struct valkey_target *target)
{
    const char *problem = read_flags(arguments, target);
    if (problem)
        usage_error(arguments, "%s", problem);
    return !problem;
}
