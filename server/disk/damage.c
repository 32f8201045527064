#include "disk/damage.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/memory.h"

#include <lmdb.h>
#include <signal.h>
#include <unistd.h>

#define DAMAGED "%s is damaged (%s). %s"

static const int crash_signals[] = {SIGBUS, SIGSEGV, SIGABRT, SIGFPE};
static struct sigaction usual_actions[COUNT_OF(crash_signals)];
static struct buffer crash_message;
static const char *guarded_file;
static const char *guarded_way_out;

static void report_crash(int signal)
{
    (void)signal;
    _exit(write(STDERR_FILENO, crash_message.data, crash_message.size) < 0 ? 2 : 1);
}

void damage_guard(const char *file, const char *way_out)
{
    guarded_file = file;
    guarded_way_out = way_out;
    buffer_printf(&crash_message, "ration: " DAMAGED "\n", file, "cut short or overwritten",
                  way_out);
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i], &(struct sigaction){.sa_handler = report_crash},
                  &usual_actions[i]);
}

bool damage_unguard(int error)
{
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i], &usual_actions[i], NULL);
    buffer_free(&crash_message);
    if (error < 0)
        damage_report(guarded_file, mdb_strerror(error), guarded_way_out);
    else if (error)
        log_error("cannot use %s: %s", guarded_file, mdb_strerror(error));
    return !error;
}

void damage_report(const char *file, const char *sign, const char *way_out)
{
    log_error(DAMAGED, file, sign, way_out);
}
