/* SPDX-License-Identifier: MIT */
/* rdzv-relay's command line. */
#pragma once

#include <rdzv/rdzv.h>
#include <stdbool.h>

enum {
    EXIT_USAGE = 2,
    ALLOW_MAX = 256
};

struct options {
    struct rdzv_client_options client;
    const char *listen;       /* NULL chooses a name. */
    const char *torch_listen; /* NULL opens no port. */
    const char *allow[ALLOW_MAX];
    size_t allow_count;
    bool control;
};

/** Exits after --help, --version and bad usage. */
void options_parse(int argc, char **argv, struct options *out);
