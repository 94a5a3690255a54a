/* SPDX-License-Identifier: MIT */
/* Creates log folders, and removes temporary ones. */
#include "tools/rdzv-run/output/folder.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/report.h"

/* LAUNCH, if its name is random. All attempts of this launcher use the same one. */
static char own_folder[PATH_MAX];

PRINTF_LIKE(2) static bool format_path(char out[PATH_MAX], const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
    errno = ENAMETOOLONG;
    return length >= 0 && length < PATH_MAX;
}

/* Other nodes may be creating the same folders at the same time. */
static bool make_folder(const char *path)
{
    return mkdir(path, 0777) == 0 || errno == EEXIST;
}

static bool make_folder_and_parents(const char *path)
{
    char parent[PATH_MAX];

    if (!format_path(parent, "%s", path))
        return false;
    for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && !make_folder(parent))
            return false;
        *slash = '/';
    }
    return make_folder(path);
}

/* Creates PARENT/NAME_XXXXXX, for this user alone. @p out is left as it is on failure. */
static bool make_unique_folder(char out[PATH_MAX], const char *parent, const char *name)
{
    char absolute[PATH_MAX], path[PATH_MAX];

    if (!realpath(parent, absolute) || !format_path(path, "%s/%.200s_XXXXXX", absolute, name))
        return false;
    for (char *slash = path + strlen(absolute) + 1; (slash = strchr(slash, '/'));)
        *slash = '_';
    return mkdtemp(path) && format_path(out, "%s", path);
}

static enum rdzv_status fail_to_write(const char *folder)
{
    return rdzv_fail(RDZV_ERR_SYSTEM, "cannot write logs in \"%s\": %s; give another --log-dir",
                     RDZV_ESCAPED(rdzv_str(folder)), strerror(errno));
}

enum rdzv_status folder_check(const char *log_dir)
{
    char trial[PATH_MAX];

    /* access() knows nothing of quotas, or of what a file server will refuse. */
    if (!make_folder_and_parents(log_dir) || !make_unique_folder(trial, log_dir, ".rdzv-run"))
        return fail_to_write(log_dir);
    rmdir(trial);
    return RDZV_OK;
}

static enum rdzv_status make_temporary_folder(char out[PATH_MAX])
{
    const char *preferred = rdzv_getenv("TMPDIR");

    if ((preferred && make_unique_folder(out, preferred, "rdzv-run")) ||
        make_unique_folder(out, "/tmp", "rdzv-run"))
        return RDZV_OK;
    return fail_to_write("/tmp");
}

static enum rdzv_status make_own_folder(const struct options *options, const char *launch_id)
{
    const char *log_dir = options->output.log_dir;

    if (log_dir) {
        bool is_made =
            make_unique_folder(own_folder, log_dir, options->run_id ? options->run_id : launch_id);

        return is_made ? RDZV_OK : fail_to_write(log_dir);
    }

    enum rdzv_status status = make_temporary_folder(own_folder);
    if (status == RDZV_OK)
        report("the ranks' logs are in %s", own_folder);
    return status;
}

static enum rdzv_status make_attempt_folder(struct folder *folder, const char *launch, int number,
                                            int ranks)
{
    char path[PATH_MAX];

    if (!format_path(folder->path, "%s/attempt_%d", launch, number) ||
        !make_folder_and_parents(folder->path))
        return fail_to_write(launch);
    for (int rank = 0; rank < ranks; rank++) {
        if (!format_path(path, "%s/%d", folder->path, folder->first_number + rank) ||
            !make_folder(path))
            return fail_to_write(folder->path);
    }
    return RDZV_OK;
}

enum rdzv_status folder_create(struct folder *folder, const struct options *options,
                               const struct output_attempt *attempt, bool has_logs)
{
    const char *log_dir = options->output.log_dir, *launch = own_folder;
    char absolute[PATH_MAX], shared[PATH_MAX];
    enum rdzv_status status = RDZV_OK;

    folder->first_number = options->is_torchrun ? 0 : attempt->first_rank;
    if (log_dir && !options->is_torchrun) {
        launch = shared;
        if (!realpath(log_dir, absolute) ||
            !format_path(shared, "%s/%s", absolute, attempt->launch_id))
            status = fail_to_write(log_dir);
    } else if (!log_dir && !has_logs) {
        launch = folder->scratch;
        status = make_temporary_folder(folder->scratch);
    } else if (!own_folder[0]) {
        status = make_own_folder(options, attempt->launch_id);
    }
    if (status != RDZV_OK)
        return status;
    return make_attempt_folder(folder, launch, attempt->number, options->ranks);
}

char *folder_rank_file(const struct folder *folder, int local_rank, const char *name)
{
    char *path;

    if (asprintf(&path, "%s/%d/%s", folder->path, folder->first_number + local_rank, name) < 0)
        return NULL;
    return path;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    (void)remove(path); /* What cannot be removed is no reason to keep the rest. */
    return 0;
}

void folder_close(struct folder *folder)
{
    enum {
        DESCRIPTORS = 4
    };

    if (folder->scratch[0])
        nftw(folder->scratch, remove_entry, DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    folder->path[0] = folder->scratch[0] = '\0';
}
