/* SPDX-License-Identifier: MIT */
/* Faulty and small disks. Mounts are in the test's own namespace, so they end with the test. */
#include "tests/integration/durability/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *fault_path(const char *name)
{
    static const char *folder;

    if (!folder)
        folder = temp_folder();
    return formatted("%s/%s", folder, name);
}

const struct process_options *on_a_faulty_disk(void)
{
    static const char *env[4] = {"ASAN_OPTIONS=verify_asan_link_order=0"};
    static const struct process_options options = {.env = env};

    env[1] = formatted("LD_PRELOAD=%s", built_path("tests/integration/.libs/faulty_disk.so"));
    env[2] = formatted("RDZV_TEST_FAULTS=%s", fault_path(""));
    return &options;
}

void begin_fault(const char *name)
{
    unlink(fault_path("hanging"));
    write_file(fault_path(name), "", 0);
}

void end_fault(const char *name)
{
    ck_assert_int_eq(unlink(fault_path(name)), 0);
}

void await_hang(void)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS / 4;

    for (; access(fault_path("hanging"), F_OK) != 0; usleep(1000))
        ck_assert_msg(rdzv_now_ms() < deadline, "the daemon never came to that sync");
}

void enter_mount_namespace(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        skip_test("no mount namespace can be made");
}

void mount_small_volume(const char *size)
{
    enter_mount_namespace();
    ck_assert_int_eq(mkdir(host.folder, S_IRWXU), 0);
    if (mount("rdzv", host.folder, "tmpfs", 0, formatted("size=%s,mode=700", size)) != 0)
        skip_test("no file system can be mounted");
}

const char *fill_volume(void)
{
    static const char page[4096];
    const char *path = formatted("%s/other", host.folder);
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);

    while (write(fd, page, sizeof(page)) > 0)
        continue;
    ck_assert_int_eq(errno, ENOSPC);
    close(fd);
    return path;
}
