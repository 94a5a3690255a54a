/* SPDX-License-Identifier: MIT */
/*
 * Chooses the launcher that gives this process its rank. Launchers nest, and each passes on the
 * variables of those around it, so the environment of "srun torchrun" looks like that of "torchrun
 * srun". The process's ancestors tell them apart: the inner launcher's variables first appear in a
 * nearer ancestor. A "pair" is one launcher's variables for rank and size.
 */
#include "client/launchers.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

static const struct variables {
    const char *rank, *size, *id, *nodes;
} variables[RDZV_LAUNCHER_KINDS] = {
    [RDZV_LAUNCHER_RDZV_RUN] = {"RDZV_RANK", "RDZV_SIZE", "RDZV_RUN_ID", "GROUP_WORLD_SIZE"},
    [RDZV_LAUNCHER_TORCHRUN] = {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "GROUP_WORLD_SIZE"},
    [RDZV_LAUNCHER_OPEN_MPI] = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE",
                                NULL},
    [RDZV_LAUNCHER_MPICH] = {"PMI_RANK", "PMI_SIZE", NULL, NULL},
    [RDZV_LAUNCHER_SLURM] = {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID", NULL},
};

/* Leaves rdzv_errmsg() alone: an outer launcher's malformed variables are no error. */
static int32_t number_or(const char *name, int32_t fallback)
{
    const char *text = rdzv_getenv(name);
    char *end;

    if (!text)
        return fallback;

    long long number = strtoll(text, &end, 10);
    return *end == '\0' && number >= 0 && number <= INT32_MAX ? (int32_t)number : fallback;
}

/*
 * A job that is submitted from a step inherits that step's variables. Then only the parent's
 * process title, "slurmstepd: [12.batch]", tells the batch script from a task.
 */
static bool is_batch(const struct rdzv_launcher *slurm)
{
    char title[64];

    if (!slurm->id)
        return rdzv_getenv("SLURM_JOB_ID") && slurm->rank == 0;
    rdzv_read_command_line(slurm->origin.parent, title, sizeof(title));
    return rdzv_starts_with(rdzv_str(title), rdzv_str("slurmstepd: ")) &&
           (strstr(title, ".batch") || strstr(title, ".interactive"));
}

/* rdzv-run --torch sets torchrun's run ID for PyTorch's sake, and a copy to show that it did. */
static const char *read_id(enum rdzv_launcher_kind kind)
{
    const char *id = variables[kind].id ? rdzv_getenv(variables[kind].id) : NULL;
    const char *copy = kind == RDZV_LAUNCHER_TORCHRUN ? rdzv_getenv("RDZV_TORCH_RUN_ID") : NULL;

    return id && copy && strcmp(id, copy) == 0 ? NULL : id;
}

static struct rdzv_launcher read_launcher(enum rdzv_launcher_kind kind)
{
    const struct variables *names = &variables[kind];
    struct rdzv_launcher launcher = {
        .kind = kind,
        .rank_name = names->rank,
        .size_name = names->size,
        .id = read_id(kind),
        .rank = number_or(names->rank, -1),
        .origin = rdzv_find_origin((const char *[]){names->rank, names->size, names->id}, 3),
    };

    if (kind == RDZV_LAUNCHER_SLURM) {
        launcher.is_batch = is_batch(&launcher);
        /* With --preserve-env, SLURM_NTASKS counts the whole job's tasks. */
        if (!launcher.is_batch && rdzv_getenv("SLURM_STEP_NUM_TASKS"))
            launcher.size_name = "SLURM_STEP_NUM_TASKS";
    }
    /* rdzv-run sets torchrun's pair too. */
    if (kind == RDZV_LAUNCHER_RDZV_RUN || kind == RDZV_LAUNCHER_TORCHRUN)
        launcher.is_manual = !launcher.id && !rdzv_getenv("RDZV_RUN_ID");
    launcher.size = number_or(launcher.size_name, 0);
    if (launcher.rank < 0 || launcher.rank >= launcher.size)
        launcher.size = 0;
    launcher.nodes = names->nodes ? number_or(names->nodes, 1) : launcher.size;
    return launcher;
}

/* Whether Slurm's variables begin at its task. Others that begin there came from outside Slurm. */
static bool reaches_slurms_task(const struct rdzv_launcher *launcher)
{
    return launcher->kind == RDZV_LAUNCHER_SLURM &&
           launcher->origin.pid == number_or("SLURM_TASK_PID", -1);
}

/* Two pairs have one depth if they came from another machine, or a script set one before exec. */
static bool comes_before(const struct rdzv_launcher *a, const struct rdzv_launcher *b)
{
    if (a->origin.depth != b->origin.depth)
        return a->origin.depth < b->origin.depth;
    return reaches_slurms_task(a) && !b->is_manual;
}

/* Batch scripts often export WORLD_SIZE alone, so a size selects no launcher but our own. */
static bool is_present(enum rdzv_launcher_kind kind)
{
    return rdzv_getenv(variables[kind].rank) ||
           (kind == RDZV_LAUNCHER_RDZV_RUN && rdzv_getenv(variables[kind].size));
}

void rdzv_find_launchers(struct rdzv_launchers *out)
{
    out->count = 0;
    for (enum rdzv_launcher_kind kind = 0; kind < RDZV_LAUNCHER_KINDS; kind++) {
        if (!is_present(kind))
            continue;

        struct rdzv_launcher launcher = read_launcher(kind);
        size_t index = out->count++;

        for (; index > 0 && comes_before(&launcher, &out->list[index - 1]); index--)
            out->list[index] = out->list[index - 1];
        out->list[index] = launcher;
    }
}

static enum rdzv_status check_pair(const struct rdzv_launcher *launcher)
{
    const char *rank_text = rdzv_getenv(launcher->rank_name);
    const char *size_text = rdzv_getenv(launcher->size_name);
    int64_t rank;
    int64_t size;

    if (launcher->is_batch && launcher->size != 1)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "this is the script or shell of a Slurm job, and not one of its tasks "
                         "(SLURM_PROCID is 0 and SLURM_NTASKS is %s): start the program with "
                         "srun, or set RDZV_RANK and RDZV_SIZE",
                         size_text ? RDZV_ESCAPED(rdzv_str(size_text)) : "not set");
    if (!rank_text || !size_text)
        return rdzv_fail(RDZV_ERR_INVALID, "%s is set but %s is not: set both, or neither",
                         rank_text ? launcher->rank_name : launcher->size_name,
                         rank_text ? launcher->size_name : launcher->rank_name);
    if (rdzv_parse_int(size_text, 1, INT32_MAX, &size) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: %s", launcher->size_name, rdzv_errmsg());
    if (rdzv_parse_int(rank_text, 0, size - 1, &rank) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: %s", launcher->rank_name, rdzv_errmsg());
    return RDZV_OK;
}

/* Whether it is safe to believe @p first, although @p other comes after it and may disagree. */
static bool overrides(const struct rdzv_launcher *first, const struct rdzv_launcher *other)
{
    if (first->origin.depth < other->origin.depth || reaches_slurms_task(first))
        return true;
    if (other->size == 0 || other->is_batch ||
        (first->rank == other->rank && first->size == other->size))
        return true;
    /* A script has changed our own pair, which is there to be set. */
    if (first->kind == RDZV_LAUNCHER_RDZV_RUN &&
        (first->is_manual || (other->kind == RDZV_LAUNCHER_TORCHRUN && !other->id)))
        return true;
    /* A container may hide the ancestors. Accept if @p other is small enough to have started us. */
    return other->size <= MIN(first->nodes, first->size);
}

/* An RDZV_RANK that was set by hand describes one process, however that one is then started. */
static const struct rdzv_launcher *first_candidate(const struct rdzv_launchers *launchers)
{
    for (size_t i = 0; i < launchers->count; i++) {
        const struct rdzv_launcher *launcher = &launchers->list[i];

        if (launcher->kind == RDZV_LAUNCHER_RDZV_RUN && launcher->is_manual)
            return launcher;
        if (launcher->size != 1)
            break;
    }
    return &launchers->list[0];
}

enum rdzv_status rdzv_choose_launcher(const struct rdzv_launchers *launchers,
                                      const struct rdzv_launcher **out)
{
    if (launchers->count == 0)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "this process has no rank: set RDZV_RANK and RDZV_SIZE, or start it with "
                         "rdzv-run, torchrun, mpirun or srun");

    const struct rdzv_launcher *first = first_candidate(launchers);
    enum rdzv_status status = check_pair(first);

    if (status != RDZV_OK)
        return status;
    for (const struct rdzv_launcher *other = first + 1; other < launchers->list + launchers->count;
         other++) {
        if (!overrides(first, other))
            return rdzv_fail(RDZV_ERR_INVALID,
                             "%s and %s say rank %d of %d, but %s and %s say rank %d of %d, and "
                             "nothing shows which launcher is the inner one: unset the pair that "
                             "does not describe this process",
                             first->rank_name, first->size_name, first->rank, first->size,
                             other->rank_name, other->size_name, other->rank, other->size);
    }
    *out = first;
    return RDZV_OK;
}
