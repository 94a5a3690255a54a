/* SPDX-License-Identifier: MIT */
/*
 * Derives the default attempt tag from the launchers' variables. Two launches must have different
 * tags, or their ranks could form one group. All ranks of one launch must have the same tag, on
 * every node, so it is made only of values that they all share.
 */
#include "client/attempt.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"
#include "common/util.h"

enum {
    /* The bytes kept of a run ID, a namespace or a host name, so that the whole tag fits. */
    PART_MAX = 80
};

static const char *variable_or(const char *name, const char *fallback)
{
    const char *value = rdzv_getenv(name);

    return value ? value : fallback;
}

PRINTF_LIKE(2) static void append(char *tag, const char *format, ...)
{
    size_t length = strlen(tag);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(tag + length, RDZV_LABEL_MAX + 1 - length, format, arguments);
    va_end(arguments);
}

static void append_step(char *tag)
{
    const char *step = rdzv_getenv("SLURM_STEP_ID");

    if (step)
        append(tag, "slurm-%s.%s.%s", variable_or("SLURM_JOB_ID", "0"), step,
               variable_or("SLURM_RESTART_COUNT", "0"));
}

/*
 * The tag leaves out the restart count and MASTER_ADDR, in which torchrun's agents may differ.
 * Without --rdzv-id the run ID is "none", and launches on two hosts may well use one port.
 */
static void append_torchrun(char *tag, const struct rdzv_launcher *torchrun, const char *host)
{
    append(tag, "torchrun-%.*s:%.5s", PART_MAX, torchrun->id, variable_or("MASTER_PORT", ""));
    if (torchrun->nodes == 1 && strcmp(torchrun->id, "none") == 0)
        append(tag, "@%.*s", PART_MAX, host);
}

/* Open MPI 4 has only 16 bits of host name and process ID in a namespace, but a random key too. */
static void append_open_mpi(char *tag, const struct rdzv_launcher *mpirun)
{
    append(tag, "mpirun-%.*s.%.8s", PART_MAX, mpirun->id,
           variable_or("OMPI_MCA_orte_precondition_transports", ""));
}

/* No variable names the launch, but the ranks' parents are all told the address of mpiexec. */
static void append_mpich(char *tag, const struct rdzv_launcher *mpiexec)
{
    static const char flag[] = " --control-port ";
    char line[1024];
    const char *found =
        strstr(rdzv_read_command_line(mpiexec->origin.parent, line, sizeof(line)), flag);

    if (found) {
        const char *address = found + strlen(flag);

        append(tag, "mpiexec-%.*s", (int)strcspn(address, " "), address);
    }
}

/* Appends nothing for a launcher that does not name its launch. */
static void append_launch(char *tag, const struct rdzv_launcher *launcher, const char *host)
{
    if (launcher->kind == RDZV_LAUNCHER_MPICH)
        append_mpich(tag, launcher);
    else if (!launcher->id || launcher->is_batch)
        return;
    else if (launcher->kind == RDZV_LAUNCHER_RDZV_RUN)
        append(tag, "%s", launcher->id);
    else if (launcher->kind == RDZV_LAUNCHER_TORCHRUN)
        append_torchrun(tag, launcher, host);
    else if (launcher->kind == RDZV_LAUNCHER_OPEN_MPI)
        append_open_mpi(tag, launcher);
    else
        append_step(tag);
}

/* A group that is larger than a launch has its ranks from elsewhere too. */
static bool contains(const struct rdzv_launcher *launcher, uint32_t group_size)
{
    return launcher->kind == RDZV_LAUNCHER_RDZV_RUN || launcher->kind == RDZV_LAUNCHER_SLURM ||
           group_size <= (uint32_t)launcher->size;
}

static bool started_every_agent(const struct rdzv_launcher *outer,
                                const struct rdzv_launcher *inner)
{
    return inner->kind == RDZV_LAUNCHER_TORCHRUN && inner->nodes > 1 && inner->nodes == outer->size;
}

static void append_innermost(char *tag, const struct rdzv_launchers *launchers, uint32_t group_size,
                             const char *host)
{
    const struct rdzv_launcher *end = launchers->list + launchers->count;

    for (const struct rdzv_launcher *launcher = launchers->list; launcher < end; launcher++) {
        if (contains(launcher, group_size))
            append_launch(tag, launcher, host);
        if (tag[0] && launcher + 1 < end && started_every_agent(launcher + 1, launcher)) {
            append(tag, "/");
            append_launch(tag, launcher + 1, host);
        }
        /* Under Open MPI only remote ranks have a Slurm step. A batch job is a new launch. */
        if (tag[0] || launcher->kind == RDZV_LAUNCHER_OPEN_MPI || launcher->is_batch)
            return;
    }
    append_step(tag);
}

/*
 * PyTorch's other launchers set no run ID, but two launches on one host cannot share a port. If
 * WORLD_SIZE equals the size of the enclosing launch, RANK and WORLD_SIZE are taken for copies of
 * that launch's variables, and the port is left out.
 */
static void append_master_port(char *tag, const struct rdzv_launchers *launchers,
                               uint32_t group_size)
{
    const char *port = rdzv_getenv("MASTER_PORT");
    const struct rdzv_launcher *inner = launchers->list;

    if (!port || launchers->count == 0 || inner->kind != RDZV_LAUNCHER_TORCHRUN || inner->id ||
        !contains(inner, group_size))
        return;
    if (!tag[0])
        append(tag, "port-%s", port);
    else if (launchers->count > 1 && inner[1].size != inner->size)
        append(tag, "/port-%s", port);
}

const char *rdzv_attempt_set_by_hand(void)
{
    const char *given = rdzv_getenv("RDZV_ATTEMPT");

    return given && strcmp(given, variable_or("RDZV_RUN_ID", "")) != 0 ? given : NULL;
}

const char *rdzv_default_attempt(const struct rdzv_launchers *launchers, uint32_t group_size,
                                 const char *host, char out[RDZV_LABEL_MAX + 1])
{
    const char *given = rdzv_getenv("RDZV_ATTEMPT");

    /* If rdzv-run set the tag, prefer that of an inner launch, since several would share it. */
    if (rdzv_attempt_set_by_hand())
        return given;
    out[0] = '\0';
    append_innermost(out, launchers, group_size, host);
    if (!out[0] && given)
        return given;
    append_master_port(out, launchers, group_size);
    return out;
}
