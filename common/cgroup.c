/* SPDX-License-Identifier: MIT */
/* Reads /proc/self/cgroup, whose lines have the form ID:CONTROLLER,CONTROLLER:PATH. */
#include "common/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_listed(char *controllers, const char *controller)
{
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), controller) == 0)
            return true;
    }
    return false;
}

/*
 * A container may have its own cgroup at the mount point, under another name than /proc gives, and
 * the last step then finds it.
 */
static void visit_ancestors(enum rdzv_cgroup_version version, const char *mount, const char *cgroup,
                            rdzv_cgroup_fn *visit, void *context)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s%.*s", mount, (int)strcspn(cgroup, "\n"), cgroup);
    while (strlen(folder) >= strlen(mount)) {
        visit(context, version, folder);
        *strrchr(folder, '/') = '\0';
    }
}

void rdzv_visit_cgroups(const char *controller, rdzv_cgroup_fn *visit, void *context)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX], own_mount[64];

    if (!file)
        return;
    snprintf(own_mount, sizeof(own_mount), "/sys/fs/cgroup/%s", controller);
    while (fgets(line, sizeof(line), file)) {
        char *rest = line;

        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (rest && controllers[0] == '\0')
            visit_ancestors(RDZV_CGROUP_V2, "/sys/fs/cgroup", rest, visit, context);
        else if (rest && is_listed(controllers, controller))
            visit_ancestors(RDZV_CGROUP_V1, own_mount, rest, visit, context);
    }
    fclose(file);
}
