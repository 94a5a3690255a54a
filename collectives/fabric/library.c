/* SPDX-License-Identifier: MIT */
/* Loads libfabric without letting it change the program's signal handlers. */
#include "collectives/fabric/library.h"

#include <pthread.h>
#include <signal.h>

#include "common/error.h"

#define LIBRARY "libfabric.so.1"

struct rdzv_fi rdzv_fi;

/* Serialises rdzv_fi_start(), or one thread could save a provider's handlers as the program's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;

static enum rdzv_status load(void)
{
#define SYMBOL(call) {RDZV_SYMBOL_NAME(call), &rdzv_fi.call},
    static const struct rdzv_symbol symbols[] = {RDZV_FI_CALLS(SYMBOL)};
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "host memory needs libfabric between nodes (Debian: libfabric1): %s",
                         dlerror());

    const char *missing = rdzv_load_symbols(library, symbols, ARRAY_SIZE(symbols));
    if (missing)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, LIBRARY " has no %s", missing);
    loaded = true;
    return RDZV_OK;
}

static void restore_handlers(const struct sigaction *saved)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;

        if (sigaction(number, NULL, &now) == 0 && now.sa_handler != saved[number].sa_handler)
            sigaction(number, &saved[number], NULL);
    }
}

enum rdzv_status rdzv_fi_start(enum rdzv_status (*start)(void *context), void *context)
{
    struct sigaction saved[NSIG] = {0};
    sigset_t all, callers;

    pthread_mutex_lock(&lock);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &saved[number]);

    enum rdzv_status status = loaded ? RDZV_OK : load();
    if (status == RDZV_OK)
        status = start(context);

    restore_handlers(saved);
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return status;
}

enum rdzv_status rdzv_fi_check(ssize_t result, const char *call)
{
    if (result >= 0)
        return RDZV_OK;
    return rdzv_fail(result == -FI_ENOMEM ? RDZV_ERR_NOMEM : RDZV_ERR_SYSTEM,
                     "libfabric's %s failed: %s", call, rdzv_fi.fi_strerror((int)-result));
}
