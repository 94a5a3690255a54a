/* SPDX-License-Identifier: MIT */
/* Builds the hosts. A child inherits its namespace, so the test enters a host to start one. */
#include "tests/gpu/cases/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAKE_LINKS \
    "ip link add name switch type bridge; ip link add name near type veth peer name far"

enum {
    VARIABLES_MAX = 10
};

static bool write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text);

    if (fd >= 0)
        close(fd);
    return written;
}

static bool become_root(void)
{
    const char *user = formatted("0 %u 1", geteuid()), *group = formatted("0 %u 1", getegid());

    return unshare(CLONE_NEWUSER) == 0 && write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", user) && write_setting("/proc/self/gid_map", group);
}

static void run_script(const char *script)
{
    struct process *shell =
        process_run(ARGS("sh", "-ec", formatted("PATH=$PATH:/usr/sbin:/sbin; %s", script)), NULL);

    ck_assert_msg(shell->status == 0, "this failed: %s\n%s", script, shell->err);
    process_free(shell);
}

/* Tries the script in a child, since the test could not undo a half-made network of its own. */
static bool works_in_a_namespace(const char *script)
{
    char command[512];
    int status;
    pid_t child;

    snprintf(command, sizeof(command),
             "PATH=$PATH:/usr/sbin:/sbin; unshare --net %s sh -ec '%s' 2>/dev/null",
             geteuid() == 0 ? "" : "--map-root-user", script);
    return !getenv("RDZV_TEST_NO_NAMESPACES") &&
           posix_spawnp(&child, "sh", NULL, NULL, (char *const *)ARGS("sh", "-c", command),
                        environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

static bool can_isolate(void)
{
    return works_in_a_namespace(MAKE_LINKS) && (geteuid() == 0 || become_root());
}

bool hosts_can_filter(void)
{
    return works_in_a_namespace(MAKE_LINKS "; nft add table ip t; nft add chain ip t c; "
                                           "nft add rule ip t c reject with tcp reset");
}

/** Move to a new network namespace, and return a file descriptor that keeps it alive. */
static int new_namespace(void)
{
    ck_assert_int_eq(unshare(CLONE_NEWNET), 0);

    int fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    ck_assert_int_ge(fd, 0);
    return fd;
}

static void visit(const struct hosts *hosts, int namespace)
{
    if (hosts->isolated)
        ck_assert_int_eq(setns(namespace, CLONE_NEWNET), 0);
}

/* Each host also has an interface that leads nowhere, which libfabric lists first. */
static void plug_in(struct hosts *hosts, int host)
{
    hosts->namespaces[host] = new_namespace();
    run_script(formatted("ip link set lo up; "
                         "ip link add name dead0 type veth peer name dead1; "
                         "ip address add 10.78.0.1/24 dev dead0; "
                         "ip link set dead0 up; ip link set dead1 up; "
                         "ip link add name eth0 type veth peer name port%d netns /proc/%d/fd/%d; "
                         "ip address add " HOSTS_SUBNET "%d/24 dev eth0; ip link set eth0 up",
                         host, (int)getpid(), hosts->switch_namespace, host + 1));
    visit(hosts, hosts->switch_namespace);
    run_script(formatted("ip link set port%d master switch up", host));

    /* The kernel may take a second to see that the link is up, and libfabric skips it till then. */
    visit(hosts, hosts->namespaces[host]);
    run_script("until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done");
}

struct hosts hosts_make(void)
{
    struct hosts hosts = {.isolated = can_isolate()};

    if (hosts.isolated) {
        hosts.switch_namespace = new_namespace();
        run_script("ip link add name switch up type bridge");
        for (int host = 0; host <= HEAD; host++)
            plug_in(&hosts, host);
    } else {
        fprintf(stderr, "No network namespaces, so the hosts share loopback.\n");
    }

    hosts.key_file = temp_path("key");
    hosts.local_endpoint = formatted("unix:%s", temp_path("socket"));
    struct process *keygen = process_start(ARGS(STORE_CLI, "keygen", hosts.key_file), NULL);
    assert_exits(keygen, 0);
    process_free(keygen);

    visit(&hosts, hosts.namespaces[HEAD]);
    hosts.daemon =
        daemon_start(ARGS("--key-file", hosts.key_file, "--listen",
                          hosts.isolated ? formatted(HOSTS_SUBNET "%d:0", HEAD + 1) : "127.0.0.1:0",
                          "--listen", hosts.local_endpoint));
    return hosts;
}

struct hosts hosts_make_with_firewalls(void)
{
    if (!hosts_can_filter())
        skip_test("no network namespace with a bridge and nft can be made");
    return hosts_make();
}

void hosts_start(struct hosts *hosts, const char *placement, body_fn *body,
                 struct settings settings, const char *const *env)
{
    const char *variables[VARIABLES_MAX] = {formatted("RDZV_TOKEN_FILE=%s", hosts->key_file)};

    for (size_t count = 2; env && *env; env++) {
        ck_assert_uint_lt(count, VARIABLES_MAX - 1);
        variables[count++] = *env;
    }
    hosts->placement = placement;
    hosts->ranks.size = settings.size = (int)strlen(placement);
    settings.real_nodes = true;

    for (int rank = 0; rank < settings.size; rank++) {
        int host = placement[rank] - '0';
        struct daemon daemon = hosts->daemon;

        if (host == HEAD)
            daemon.endpoint = hosts->local_endpoint;
        variables[1] = hosts->isolated ? "RDZV_NODE" : formatted("RDZV_NODE=host%d", host);
        visit(hosts, hosts->namespaces[host]);
        hosts->ranks.process[rank] = job_start_process(&daemon, body, settings, rank, variables);
    }
}

void hosts_script(struct hosts *hosts, int host, const char *script)
{
    ck_assert(hosts->isolated);
    visit(hosts, hosts->namespaces[host]);
    run_script(script);
}

void hosts_cut(struct hosts *hosts, int host, bool cut)
{
    int signal = cut ? SIGSTOP : SIGCONT;

    if (hosts->isolated) {
        visit(hosts, hosts->switch_namespace);
        run_script(formatted("ip link set port%d %s", host, cut ? "nomaster" : "master switch"));
        return;
    }
    if (host == HEAD)
        process_signal(hosts->daemon.process, signal);
    for (int rank = 0; rank < hosts->ranks.size; rank++) {
        if (hosts->placement[rank] - '0' == host && hosts->ranks.process[rank])
            process_signal(hosts->ranks.process[rank], signal);
    }
}

void hosts_finish(struct hosts *hosts)
{
    ranks_finish(&hosts->ranks);
    daemon_stop(&hosts->daemon);
}

void hosts_run(const char *placement, body_fn *body, struct settings settings,
               const char *const *env)
{
    struct hosts hosts = hosts_make();

    hosts_start(&hosts, placement, body, settings, env);
    hosts_finish(&hosts);
}
