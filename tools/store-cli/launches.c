/* SPDX-License-Identifier: MIT */
/*
 * /proc/net/unix lists every user's launches, and connecting to another user's would put a warning
 * on their terminal. So a socket counts only if one of our own processes holds it.
 */
#include "tools/store-cli/launches.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ancestry.h"
#include "common/address.h"
#include "common/buffer.h"
#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

enum {
    /* The columns of /proc/net/unix, and of /proc/net/tcp. */
    UNIX_FLAGS = 3,
    UNIX_INODE = 6,
    UNIX_PATH = 7,
    TCP_LOCAL_ADDRESS = 1,
    TCP_STATE = 3,
    TCP_INODE = 9,
    COLUMNS_MAX = 10,

    UNIX_FLAG_LISTENING = 1 << 16,
    LAUNCH_ID_MAX = 32,
};

struct listener {
    unsigned long inode;
    char launch_id[LAUNCH_ID_MAX + 1]; /* Empty for a socket on the default TCP port. */
};

typedef bool parse_fn(char *const columns[COLUMNS_MAX], struct listener *out);

static bool parse_unix(char *const columns[COLUMNS_MAX], struct listener *out)
{
    static const char prefix[] = "@" RDZV_LAUNCHER_SOCKET;
    const char *path = columns[UNIX_PATH];

    if (!path || strncmp(path, prefix, strlen(prefix)) != 0 ||
        !(strtoul(columns[UNIX_FLAGS], NULL, 16) & UNIX_FLAG_LISTENING))
        return false;

    const char *id = path + strlen(prefix);
    size_t length = strspn(id, "0123456789abcdef");
    if (length == 0 || length > LAUNCH_ID_MAX || id[length] != '\0')
        return false;
    memcpy(out->launch_id, id, length);
    out->inode = strtoul(columns[UNIX_INODE], NULL, 10);
    return true;
}

static bool parse_tcp(char *const columns[COLUMNS_MAX], struct listener *out)
{
    const char *port = columns[TCP_INODE] ? strchr(columns[TCP_LOCAL_ADDRESS], ':') : NULL;

    if (!port || strtoul(port + 1, NULL, 16) != RDZV_DEFAULT_PORT ||
        strtoul(columns[TCP_STATE], NULL, 16) != TCP_LISTEN)
        return false;
    out->inode = strtoul(columns[TCP_INODE], NULL, 10);
    return true;
}

/** Append a struct listener to @p out for each line that @p parse accepts. */
static void read_listeners(const char *path, parse_fn *parse, struct rdzv_buffer *out)
{
    FILE *file = fopen(path, "re");
    char line[512];

    if (!file)
        return;
    while (fgets(line, sizeof(line), file)) {
        char *columns[COLUMNS_MAX], *rest;
        struct listener listener = {0};

        for (size_t i = 0; i < COLUMNS_MAX; i++)
            columns[i] = strtok_r(i == 0 ? line : NULL, " \n", &rest);
        if (parse(columns, &listener))
            rdzv_buffer_append(out, &listener, sizeof(listener));
    }
    fclose(file);
}

static const struct listener *find_listener(const struct rdzv_buffer *listeners, const char *link)
{
    static const char prefix[] = "socket:[";
    const struct listener *all = (const void *)listeners->data;

    if (strncmp(link, prefix, strlen(prefix)) != 0)
        return NULL;

    unsigned long inode = strtoul(link + strlen(prefix), NULL, 10);
    for (size_t i = 0; i < listeners->size / sizeof(*all); i++) {
        if (all[i].inode == inode)
            return &all[i];
    }
    return NULL;
}

/** Fill in what the descriptors of launch->pid show. Returns whether it has a launch's socket. */
static bool read_sockets(const struct rdzv_buffer *listeners, struct launch *launch)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/fd", (int)launch->pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return false;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        char link[32] = "";

        if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link) - 1) < 0)
            continue;

        const struct listener *listener = find_listener(listeners, link);
        if (listener && listener->launch_id[0])
            snprintf(launch->endpoint, sizeof(launch->endpoint), "unix:@" RDZV_LAUNCHER_SOCKET "%s",
                     listener->launch_id);
        else if (listener)
            launch->has_default_port = true;
    }
    closedir(descriptors);
    return launch->endpoint[0];
}

static void read_command(struct launch *launch)
{
    char words[2 * sizeof(launch->command)];
    size_t size = rdzv_read_process_file(launch->pid, "cmdline", words, sizeof(words));

    size -= size > 0; /* The last word's NUL. */
    for (size_t i = 0; i < size; i++) {
        if (words[i] == '\0')
            words[i] = ' ';
    }
    rdzv_escape(launch->command, sizeof(launch->command), rdzv_mem(words, size));
}

/** Returns whether launch->pid is a launcher, and if so fills in the rest. */
static bool examine(const struct rdzv_buffer *listeners, struct launch *launch)
{
    char stat[256];

    if (!read_sockets(listeners, launch))
        return false;
    rdzv_read_process_file(launch->pid, "stat", stat, sizeof(stat));

    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(stat, ')');
    if (!name_end || strlen(name_end) < strlen(") S 1"))
        return false;

    /* The processes that a launcher forks hold its socket too. */
    struct launch parent = {.pid = (pid_t)strtol(name_end + strlen(") S "), NULL, 10)};
    if (read_sockets(listeners, &parent) && strcmp(parent.endpoint, launch->endpoint) == 0)
        return false;
    launch->is_stopped = name_end[strlen(") ")] == 'T';
    read_command(launch);
    return true;
}

static void examine_own_processes(const struct rdzv_buffer *listeners, struct rdzv_buffer *out)
{
    DIR *processes = opendir("/proc");

    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        struct stat folder;
        int64_t pid;

        if (rdzv_parse_int(entry->d_name, 1, INT32_MAX, &pid) != RDZV_OK ||
            fstatat(dirfd(processes), entry->d_name, &folder, 0) != 0 || folder.st_uid != geteuid())
            continue;

        struct launch launch = {.pid = (pid_t)pid};
        if (examine(listeners, &launch))
            rdzv_buffer_append(out, &launch, sizeof(launch));
    }
    closedir(processes);
}

enum rdzv_status launches_find(struct launches *out)
{
    struct rdzv_buffer listeners = {0}, found = {0};

    read_listeners("/proc/net/unix", parse_unix, &listeners);
    if (listeners.size > 0) {
        read_listeners("/proc/net/tcp", parse_tcp, &listeners);
        read_listeners("/proc/net/tcp6", parse_tcp, &listeners);
        examine_own_processes(&listeners, &found);
    }

    bool failed = listeners.failed || found.failed;
    rdzv_buffer_free(&listeners);
    *out = (struct launches){(void *)found.data, found.size / sizeof(struct launch)};
    return failed ? rdzv_fail_nomem("the list of launches") : RDZV_OK;
}
