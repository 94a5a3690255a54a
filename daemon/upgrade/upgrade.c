/* SPDX-License-Identifier: MIT */
/* An exec cannot be undone, so the new program first loads the hand-over in a child: a dry run. */
#include "daemon/upgrade/upgrade.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/memory_headroom.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/base/pages.h"
#include "daemon/upgrade/handover.h"

#define HANDOVER_VARIABLE "RDZV_HANDOVER"
#define DRY_RUN_VARIABLE "RDZV_HANDOVER_DRY_RUN"

/* The dry run prints this, since any wrong program might also exit with status 0. */
#define CONFIRMATION "hand-over loaded\n"

enum {
    DRY_RUN_SECONDS = 60,
    DRY_RUN_MEMORY = 32 * 1024 * 1024 /* Enough for the program, and some thousands of ranks. */
};

static enum rdzv_status spawn_dry_run(char **argv, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);

    if (!error) {
        error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        if (!error)
            error = setenv(DRY_RUN_VARIABLE, "1", true) == 0 ? 0 : errno;
        if (!error)
            error = posix_spawnp(child, argv[0], &actions, NULL, argv, environ);
        unsetenv(DRY_RUN_VARIABLE);
        posix_spawn_file_actions_destroy(&actions);
    }
    errno = error;
    return error ? rdzv_fail_errno("run %s", RDZV_ESCAPED(rdzv_str(argv[0]))) : RDZV_OK;
}

static enum rdzv_status await_confirmation(const struct upgrade *upgrade, int input)
{
    struct pollfd readable = {.fd = input, .events = POLLIN};
    char answer[sizeof(CONFIRMATION)] = "";
    const char *program = RDZV_ESCAPED(rdzv_str(upgrade->argv[0]));

    for (int seconds = 0; poll(&readable, 1, 1000) <= 0;) {
        if (++seconds == DRY_RUN_SECONDS)
            return rdzv_fail(RDZV_ERR_TIMEOUT, "the dry run of %s did not end within %d s", program,
                             DRY_RUN_SECONDS);
    }
    if (read(input, answer, sizeof(answer) - 1) < 0 || strcmp(answer, CONFIRMATION) != 0)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "%s could not load the hand-over in a dry run; see its messages above",
                         program);
    return RDZV_OK;
}

static enum rdzv_status dry_run(const struct upgrade *upgrade)
{
    int ends[2];
    pid_t child;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return rdzv_fail_errno("make a pipe for the dry run");

    enum rdzv_status status = spawn_dry_run(upgrade->argv, ends[1], &child);
    close(ends[1]);
    if (status == RDZV_OK) {
        status = await_confirmation(upgrade, ends[0]);
        kill(child, SIGKILL); /* Do not wait for the child to free its state. */
        waitpid(child, NULL, 0);
    }
    close(ends[0]);
    return status;
}

static bool set_descriptor_flags(const struct rdzv_buffer *descriptors, int flags)
{
    const int *fds = (const void *)descriptors->data;
    bool all_set = true;

    for (size_t i = 0; i < descriptors->size / sizeof(*fds); i++)
        all_set &= fcntl(fds[i], F_SETFD, flags) == 0;
    return all_set;
}

static enum rdzv_status try_and_execute(const struct upgrade *upgrade)
{
    const char *program = RDZV_ESCAPED(rdzv_str(upgrade->argv[0]));
    enum rdzv_status status = dry_run(upgrade);

    if (status != RDZV_OK)
        return status;
    log_line(upgrade->loop->logger, RDZV_LOG_INFO, "upgrading in place to %s", program);
    upgrade->before_exec();
    execvp(upgrade->argv[0], upgrade->argv);
    return rdzv_fail_errno("execute %s", program);
}

/*
 * The hand-over must fit in memory beside the state: first this program's, then the new one's. Its
 * write buffer may also have to hold the largest value.
 */
static uint64_t room_for_handover(const struct core *core)
{
    uint64_t reserve = DRY_RUN_MEMORY + MIN(core->settings->max_value, core->memory->used);
    struct rlimit file_size;

    pages_trim_all(account_pages(core->memory));

    uint64_t in_memory = rdzv_memory_headroom().bytes;
    uint64_t in_address_space = rdzv_address_space_room();
    uint64_t room = MIN(MIN(in_memory, in_address_space), INT64_MAX);
    room -= MIN(room, reserve);
    return getrlimit(RLIMIT_FSIZE, &file_size) == 0 ? MIN(room, file_size.rlim_cur) : room;
}

/* The size is not known in advance, so a sparse file, sealed against growth, enforces the limit. */
static enum rdzv_status save(const struct upgrade *upgrade, int fd, struct rdzv_buffer *descriptors)
{
    uint64_t room = room_for_handover(upgrade->loop->core);

    if (ftruncate(fd, (off_t)room) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) != 0)
        return rdzv_fail_errno("limit the hand-over's size");

    enum rdzv_status status = handover_save(fd, upgrade->loop, upgrade->journal, descriptors);
    if (status != RDZV_OK && (errno == EPERM || errno == EFBIG))
        return rdzv_fail(RDZV_ERR_NOMEM,
                         "the hand-over does not fit in the %" PRIu64
                         " MiB that the daemon's limits leave for it: destroy jobs or raise the "
                         "limit on its memory, or else restart it",
                         room >> 20);
    if (status == RDZV_OK && ftruncate(fd, lseek(fd, 0, SEEK_CUR)) != 0)
        return rdzv_fail_errno("end the hand-over");
    return status;
}

static enum rdzv_status hand_over(const struct upgrade *upgrade, int fd)
{
    struct rdzv_buffer descriptors = {0};
    char number[16];
    enum rdzv_status status = save(upgrade, fd, &descriptors);

    snprintf(number, sizeof(number), "%d", fd);
    if (status == RDZV_OK && setenv(HANDOVER_VARIABLE, number, true) != 0)
        status = rdzv_fail_errno("set " HANDOVER_VARIABLE);
    if (status == RDZV_OK)
        status = set_descriptor_flags(&descriptors, 0) ? try_and_execute(upgrade)
                                                       : rdzv_fail_errno("pass on the descriptors");
    set_descriptor_flags(&descriptors, FD_CLOEXEC);
    unsetenv(HANDOVER_VARIABLE);
    rdzv_buffer_free(&descriptors);
    return status;
}

enum rdzv_status upgrade_in_place(const struct upgrade *upgrade)
{
    enum rdzv_status status = upgrade->journal ? journal_settle(upgrade->journal) : RDZV_OK;

    if (status != RDZV_OK)
        return status;

    int fd = memfd_create("rdzv-handover", MFD_ALLOW_SEALING);
    if (fd < 0)
        return rdzv_fail_errno("make a file for the hand-over");
    status = hand_over(upgrade, fd);
    close(fd);
    return status;
}

enum rdzv_status upgrade_env_take(struct upgrade_env *out)
{
    const char *text = getenv(HANDOVER_VARIABLE);
    int64_t fd = -1;

    if (text && rdzv_parse_int(text, 0, INT_MAX, &fd) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID,
                         HANDOVER_VARIABLE " is for upgrades in place; unset it: %s",
                         rdzv_errmsg());
    *out = (struct upgrade_env){.handover = (int)fd, .dry_run = text && getenv(DRY_RUN_VARIABLE)};
    unsetenv(HANDOVER_VARIABLE);
    unsetenv(DRY_RUN_VARIABLE);
    /* Leave an eighth for the kernel's overhead. Without /proc, the headroom is unknown. */
    if (out->dry_run)
        (void)rdzv_limit_growth(rdzv_memory_headroom().bytes / 8 * 7);
    return RDZV_OK;
}

enum rdzv_status upgrade_confirm_dry_run(void)
{
    if (!rdzv_write_all(STDOUT_FILENO, CONFIRMATION, strlen(CONFIRMATION)))
        return rdzv_fail_errno("confirm the dry run");
    return RDZV_OK;
}
