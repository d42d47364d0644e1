/* Precedes a user's C file, which user_c.py names as USERS_FILE. */
#include "cc.h"

#include <signal.h>
#include <unistd.h>

/* Each of these would leave a hook uncalled, or called with other arguments than it expects. */
#pragma GCC diagnostic error "-Wunused-function"
#pragma GCC diagnostic error "-Wunused-const-variable"
#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic ignored "-Wunused-parameter"

static void report_crash(int signal) {
    static const char message[] =
        "\nerror: " USERS_FILE ": the run crashed with this code loaded. Look for a "
        "bad pointer or index, a division by zero, or too small a state_bytes.\n";
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(1);
}

__attribute__((constructor)) static void watch_for_crashes(void) {
    for (const int *each = (const int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, 0}; *each; each++)
        signal(*each, report_crash);
}
