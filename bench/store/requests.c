/* SPDX-License-Identifier: MIT */
/*
 * Adds to a counter with librdzv, one request at a time, and prints the milliseconds that it took.
 * Like the load generator, it then stays connected until standard input ends.
 */
#include <err.h>
#include <inttypes.h>
#include <rdzv/rdzv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

/* The library would go around a relay that it cannot use, and the figure would be wrong. */
static void on_log(void *context, enum rdzv_log_level level, const char *message)
{
    (void)context, (void)level;
    if (strstr(message, "not using the relay"))
        errx(1, "%s", message);
}

int main(int argc, char **argv)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;
    int64_t count = argc == 2 ? strtoll(argv[1], NULL, 10) : 0;
    int64_t sum;

    if (count <= 0)
        errx(1, "usage: requests COUNT");
    options.log = on_log;
    if (rdzv_client_new(&options, &client) != RDZV_OK || rdzv_client_connect(client) != RDZV_OK)
        errx(1, "%s", rdzv_errmsg());

    uint64_t began_ms = rdzv_now_ms();
    for (int64_t i = 1; i <= count; i++) {
        if (rdzv_add(client, rdzv_str("counter"), 1, &sum) != RDZV_OK)
            errx(1, "%s", rdzv_errmsg());
        if (sum != i)
            errx(1, "add number %" PRId64 " gave %" PRId64, i, sum);
    }
    printf("%" PRIu64 "\n", rdzv_now_ms() - began_ms);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    rdzv_client_free(client);
    return 0;
}
