/* SPDX-License-Identifier: MIT */
/* The launchers whose variables this process has, and which of them gives it its rank. */
#pragma once

#include <rdzv/rdzv.h>

#include "client/ancestry.h"

enum rdzv_launcher_kind {
    RDZV_LAUNCHER_RDZV_RUN,
    RDZV_LAUNCHER_TORCHRUN,
    RDZV_LAUNCHER_OPEN_MPI,
    RDZV_LAUNCHER_MPICH,
    RDZV_LAUNCHER_SLURM,
    RDZV_LAUNCHER_KINDS
};

struct rdzv_launcher {
    enum rdzv_launcher_kind kind;
    const char *rank_name, *size_name;
    const char *id; /* The launch's ID, borrowed from the environment; or NULL. */
    int32_t rank;   /* Valid only with a size. */
    int32_t size;   /* 0 if either variable is missing or malformed. */
    int32_t nodes;  /* An upper bound on the number of processes that started the ranks. */
    bool is_manual; /* The variables are this launcher's, but something else has set them. */
    bool is_batch;  /* Slurm runs a batch script or an interactive shell here, and no step. */
    struct rdzv_origin origin;
};

struct rdzv_launchers {
    struct rdzv_launcher list[RDZV_LAUNCHER_KINDS]; /* The innermost comes first. */
    size_t count;
};

RDZV_API void rdzv_find_launchers(struct rdzv_launchers *out);

/** Fails unless one launcher is known to describe this process. *out points into @p launchers. */
enum rdzv_status rdzv_choose_launcher(const struct rdzv_launchers *launchers,
                                      const struct rdzv_launcher **out);
