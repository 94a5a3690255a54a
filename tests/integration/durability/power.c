/* SPDX-License-Identifier: MIT */
/* Simulates a power cut by copying a loop device's image, which lacks the unsynced pages. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/durability/volume.h"
#include "tests/lib/random.h"

enum {
    WORKERS = 4,
    LONGEST_LIFE_US = 20000
};

static const char *mount_point, *image;

/* Postpones the file system's own commits, so that the image is stable while it is copied. */
static bool mount_image(void)
{
    struct process *mount = process_run(
        ARGS("mount", "-t", "ext4", "-o", "loop,commit=600,noinit_itable", image, mount_point),
        NULL);
    bool is_mounted = mount->status == 0;

    process_free(mount);
    return is_mounted;
}

static void make_disk(void)
{
    enter_mount_namespace();
    mount_point = temp_folder();
    image = temp_path("disk");
    host.folder = formatted("%s/state", mount_point);

    struct process *mkfs = process_run(
        ARGS("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q -b 4096 \"$0\" 32M", image),
        NULL);
    if (mkfs->status != 0 || !mount_image())
        skip_test("no ext4 image can be made and mounted");
    process_free(mkfs);
}

/* If the daemon is killed, the test inherits its children, and finds them by process group. */
static void power_on(const char *const *flags)
{
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    host.flags = flags;
    adopt(launch(&(struct process_options){.own_group = true}));
}

static void cut_the_power(void)
{
    const char *copy = temp_path("disk");
    pid_t rdzvd = the_daemon.process->pid;

    ck_assert_msg(process_running(the_daemon.process), "it had died:\n%.1500s", daemon_log());
    daemon_kill(&the_daemon);
    /* A compaction's child may still be in its last call. */
    while (waitpid(-rdzvd, NULL, 0) > 0)
        continue;
    run_cli(0, ARGS("cp", "--sparse=always", image, copy));
    ck_assert_int_eq(umount(mount_point), 0);
    unlink(image);
    image = copy;
    ck_assert(mount_image());
    power_on(host.flags);
}

static atomic_bool is_over;
static atomic_llong rounds, sum_of_tickets, sum_of_items;

/* Each round increments a counter, pushes the result on a queue, and pops an item. */
static enum rdzv_status work(void *client)
{
    while (!is_over) {
        struct rdzv_value item;
        int64_t ticket;
        char text[32];

        assert_ok(rdzv_add(client, rdzv_str("ticket"), 1, &ticket));
        snprintf(text, sizeof(text), "%lld", (long long)ticket);
        assert_ok(rdzv_push(client, rdzv_str("queue"), rdzv_str(text)));
        assert_ok(rdzv_pop(client, rdzv_str("queue"), &item));
        sum_of_tickets += ticket;
        sum_of_items += strtoll(item.data, NULL, 10);
        rounds++;
        rdzv_value_free(&item);
    }
    return RDZV_OK;
}

START_TEST(power_cuts_lose_no_ticket_and_bring_back_no_item)
{
    uint64_t random = random_seed();
    struct rdzv_client *clients[WORKERS];
    struct background *workers[WORKERS];

    make_disk();
    power_on(ARGS("--compact-after=4K"));
    for (int i = 0; i < WORKERS; i++) {
        clients[i] = connected_client();
        workers[i] = background_start(work, clients[i]);
    }
    for (int64_t cut = 0; cut < restarts_wanted(); cut++) {
        for (long long before = rounds; rounds <= before + WORKERS;)
            usleep(500);
        usleep((useconds_t)random_below(&random, LONGEST_LIFE_US));
        cut_the_power();
    }
    is_over = true;
    for (int i = 0; i < WORKERS; i++) {
        assert_ok(background_finish(workers[i]));
        rdzv_client_free(clients[i]);
    }

    ck_assert_str_eq(CLI(0, "get", "ticket"), formatted("%lld", (long long)rounds));
    ck_assert_int_eq(sum_of_tickets, rounds * (rounds + 1) / 2);
    ck_assert_int_eq(sum_of_items, sum_of_tickets);
    CLI(1, "pop", "queue");
    printf("%lld power cuts; %lld tickets\n", (long long)restarts_wanted(), (long long)rounds);
}
END_TEST

START_TEST(a_power_cut_does_not_bring_back_the_token_of_a_destroyed_job)
{
    const char *key = temp_path("key");

    make_disk();
    CLI(0, "keygen", key);
    host.listen = "127.0.0.1:0";
    power_on(ARGS("--key-file", key));
    ck_assert_int_eq(setenv("RDZV_TOKEN_FILE", key, 1), 0);

    const char *token = variable_in(CLI(0, "job", "create", "job"), "RDZV_TOKEN");
    cut_the_power();
    CLI(0, "job", "destroy", "job");
    cut_the_power();
    ck_assert_int_eq(setenv("RDZV_TOKEN", token, 1), 0);
    assert_contains(CLI(5, "-j", "job", "get", "n"), "job is gone");
}
END_TEST

void add_power_tests(Suite *suite)
{
    add_test(suite, power_cuts_lose_no_ticket_and_bring_back_no_item, 1);
    add_test(suite, a_power_cut_does_not_bring_back_the_token_of_a_destroyed_job, 1);
}
