/* SPDX-License-Identifier: MIT */
/* Finds the cgroups whose limits apply to this process. */
#pragma once

enum rdzv_cgroup_version {
    RDZV_CGROUP_V1,
    RDZV_CGROUP_V2,
};

typedef void rdzv_cgroup_fn(void *context, enum rdzv_cgroup_version version, const char *folder);

/**
 * Visit the folder of our cgroup and of each one above it, in the unified hierarchy and in that of
 * @p controller, such as "memory". A folder may be absent, or lack the controller's files.
 */
void rdzv_visit_cgroups(const char *controller, rdzv_cgroup_fn *visit, void *context);
