/* SPDX-License-Identifier: MIT */
/*
 * A simulated cluster: three hosts and a daemon that demands TLS, each in a network namespace, on
 * one switch. The namespaces have no names, and end with the test. Where they cannot be made, or if
 * RDZV_TEST_NO_NAMESPACES is set, everything runs on loopback, RDZV_NODE tells the hosts apart, and
 * a host is cut off by stopping its processes.
 */
#pragma once

#include "tests/gpu/cases/job.h"

/* A host's address is this prefix, followed by the host's number plus one. */
#define HOSTS_SUBNET "10.77.0."

enum {
    HOST_COUNT = 3,
    HEAD = HOST_COUNT, /* The number of the daemon's host. */
};

struct hosts {
    bool isolated; /* The hosts have namespaces. */
    int switch_namespace, namespaces[HOST_COUNT + 1];
    const char *key_file;
    struct daemon daemon;       /* Listens on the network, and on local_endpoint. */
    const char *local_endpoint; /* A Unix socket. */
    const char *placement;      /* That of the latest job. See hosts_start(). */
    struct ranks ranks;
};

/** Whether the hosts will be isolated, and can have firewalls. */
bool hosts_can_filter(void);

/** Make the hosts. Call this first in a test, as it may move the test to a user namespace. */
struct hosts hosts_make(void);

/** Like hosts_make(), but skip the test unless hosts_can_filter(). */
struct hosts hosts_make_with_firewalls(void);

/**
 * Start a job, with a process for each rank.
 * @param placement A digit for each rank: its host. Ranks on the head use the Unix socket.
 * @param env       NULL, or more variables for the ranks.
 */
void hosts_start(struct hosts *hosts, const char *placement, body_fn *body,
                 struct settings settings, const char *const *env);

/** Run shell commands on a host, and require success. Only where the hosts are isolated. */
void hosts_script(struct hosts *hosts, int host, const char *script);

/** Silently drop all packets to and from a host, or pass them again. */
void hosts_cut(struct hosts *hosts, int host, bool cut);

/** Require that the job's remaining ranks and the daemon end well. */
void hosts_finish(struct hosts *hosts);

/** Make the hosts, and run one job on them. */
void hosts_run(const char *placement, body_fn *body, struct settings settings,
               const char *const *env);
