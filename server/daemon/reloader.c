#include "daemon/reloader.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "ratelimit/config.h"
#include "service/reload.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static sigset_t handled_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

void reloader_block_signals(void)
{
    sigset_t signals = handled_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a write past a quota then fails as one to a full disk does */
}

void reloader_open(struct reloader *reloader)
{
    for (size_t i = 0; i < WATCHED_COUNT; i++)
        watch_open(&reloader->watches[i],
                   i >= WATCHED_TOKENS && i < WATCHED_CERTIFICATE ? NULL : reloader->paths[i],
                   i == WATCHED_RATELIMIT);
    reloader->stop_fd = eventfd(0, EFD_CLOEXEC);
}

static struct snapshots *snapshots_of(const struct reloader *reloader)
{
    return &reloader->network->service->directory->snapshots;
}

static void release_identity(void *identity)
{
    tls_identity_release(identity);
}

static void free_tokens(void *block)
{
    struct tokens *tokens = block;
    if (tokens)
        arena_free(&tokens->arena);
    free(tokens);
}

static bool load_tokens(struct reloader *reloader)
{
    struct tokens *tokens = must(calloc(1, sizeof *tokens));
    const char *problem = NULL;
    for (size_t access = 0; !problem && access < ACCESS_OPEN; access++)
        if (reloader->paths[WATCHED_TOKENS + access])
            problem = token_list_read(&tokens->arena, reloader->paths[WATCHED_TOKENS + access],
                                      access == ACCESS_ADMIN, &tokens->by_access[access]);
    bool is_loaded = !problem;
    if (is_loaded)
        tokens = atomic_exchange(&reloader->network->service->tokens, tokens);
    else
        log_error("%s", problem);
    snapshots_retire(snapshots_of(reloader), tokens, free_tokens);
    return is_loaded;
}

bool reloader_watch_tokens(struct reloader *reloader)
{
    for (size_t i = WATCHED_TOKENS; i < WATCHED_CERTIFICATE; i++)
        watch_open(&reloader->watches[i], reloader->paths[i], false);
    return load_tokens(reloader);
}

bool reloader_load_certificates(struct reloader *reloader)
{
    const char *const *paths = reloader->paths;
    if (!paths[WATCHED_CERTIFICATE])
        return true;
    struct arena arena = {0};
    const char *problem;
    struct tls_files files = {paths[WATCHED_CERTIFICATE], paths[WATCHED_KEY],
                              paths[WATCHED_CLIENT_CA], false};
    struct tls_identity *identity = tls_identity_load(&arena, &files, &problem);
    if (identity)
        snapshots_retire(snapshots_of(reloader),
                         atomic_exchange(&reloader->network->identity, identity), release_identity);
    else
        log_error("%s", problem);
    arena_free(&arena);
    return identity;
}

/* Whether one of these files is ready, and none is still changing. */
static bool poll_group(struct reloader *reloader, size_t first, size_t end)
{
    bool is_ready = false;
    bool is_changing = false;
    for (size_t i = first; i < end; i++) {
        enum watch_state state = watch_poll(&reloader->watches[i]);
        is_ready |= state == WATCH_READY;
        is_changing |= state == WATCH_SETTLING;
    }
    return is_ready && !is_changing;
}

/* The policy and the folder load as one, so that a domain can move from the one to the other. */
static void poll_policy(struct reloader *reloader, bool is_forced)
{
    struct reloads *reloads = reloader->network->service->reloads;
    const char *unfinished = NULL;
    bool is_settling = false;
    for (size_t i = WATCHED_POLICY; i <= WATCHED_RATELIMIT; i++) {
        enum watch_state state = watch_poll(&reloader->watches[i]);
        reloader->is_policy_due |= state == WATCH_READY;
        is_settling |= state == WATCH_SETTLING;
        unfinished = state == WATCH_BEING_WRITTEN ? reloader->paths[i] : unfinished;
        /* A signal does not outrank a writer that still has the file open. */
        is_forced &= !watch_has_writer(&reloader->watches[i]);
    }
    if (unfinished && !reloader->is_policy_being_written)
        reload_note_unfinished(reloads, unfinished);
    reloader->is_policy_being_written = unfinished;
    if (!is_forced && (!reloader->is_policy_due || is_settling || unfinished))
        return;
    reloader->is_policy_due = false;
    struct policy_report report = {0};
    struct policy *policy =
        ratelimit_config_add(policy_load(reloader->paths[WATCHED_POLICY], &report),
                             reloader->paths[WATCHED_RATELIMIT], &report);
    /* If a new write began just now, what was read may be a part of it. */
    if (is_forced || (watch_poll(&reloader->watches[WATCHED_POLICY]) == WATCH_UNCHANGED &&
                      watch_poll(&reloader->watches[WATCHED_RATELIMIT]) == WATCH_UNCHANGED))
        reload_policy(reloads, policy, &report);
    else
        policy_free(policy);
    buffer_free(&report.lines);
}

/* The thread that is stalled cannot say so itself. */
static void poll_disk(struct reloader *reloader)
{
    bool is_stalled = journal_writer_status(reloader->network->service->journal).is_stalled;
    if (is_stalled && !reloader->is_disk_stalled)
        log_error("the disk is stalled; decisions go on from memory");
    reloader->is_disk_stalled = is_stalled;
}

static void *watch_files(void *context)
{
    struct reloader *reloader = context;
    sigset_t signals = handled_signals();
    thread_step_back();
    for (;;) {
        int signal =
            sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = WATCH_POLL_MS * 1000000L});
        if (signal == SIGTERM || signal == SIGINT)
            break;
        bool is_forced = signal == SIGHUP;
        snapshots_collect(snapshots_of(reloader));
        poll_disk(reloader);
        poll_policy(reloader, is_forced);
        if ((poll_group(reloader, WATCHED_TOKENS, WATCHED_CERTIFICATE) || is_forced) &&
            load_tokens(reloader))
            log_info("reloaded the tokens");
        if ((poll_group(reloader, WATCHED_CERTIFICATE, WATCHED_COUNT) || is_forced) &&
            reloader->paths[WATCHED_CERTIFICATE] && reloader_load_certificates(reloader))
            log_info("reloaded the certificates");
    }
    eventfd_write(reloader->stop_fd, 1);
    arena_drop_spares();
    return NULL;
}

bool reloader_start(struct reloader *reloader)
{
    if (pthread_create(&reloader->thread, NULL, watch_files, reloader) != 0) {
        log_error("cannot start a thread");
        return false;
    }
    pthread_setname_np(reloader->thread, "ration-reload");
    return true;
}

void reloader_join(struct reloader *reloader)
{
    pthread_join(reloader->thread, NULL);
}

void reloader_close(struct reloader *reloader)
{
    for (size_t i = 0; i < WATCHED_COUNT; i++)
        watch_close(&reloader->watches[i]);
    close(reloader->stop_fd);
    free_tokens(reloader->network->service->tokens);
    tls_identity_release(reloader->network->identity);
}
