/* SPDX-License-Identifier: MIT */
/*
 * Which launcher's variables a join believes. Shells stand in for the launchers, with the variables
 * that the real ones set; tests/pytorch and tests/system/slurm have the real ones.
 */
#include "tests/integration/client/cli.h"

#define RDZV_RUN_OF(size) \
    "RDZV_RANK=0 RANK=0 RDZV_SIZE=" size " WORLD_SIZE=" size " RDZV_RUN_ID=r-0 RDZV_ATTEMPT=r-0 "
#define TORCHRUN_OF(size) "RANK=0 WORLD_SIZE=" size " TORCHELASTIC_RUN_ID=t MASTER_PORT=29500 "
#define MPIRUN_OF(size) "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=" size " PMIX_NAMESPACE=77 "
#define SBATCH_OF(size) "SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=" size " "
#define SRUN_OF(size) SBATCH_OF("9") "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=" size " "
#define WITH_TORCH "TORCHELASTIC_RUN_ID=r RDZV_TORCH_RUN_ID=r MASTER_PORT=9 "
#define ON_NODES(count) "GROUP_WORLD_SIZE=" count " "

/* Like slurmstepd's child, it has all its variables from the start, and is named as the task. */
#define AS_THE_TASK "SLURM_TASK_PID=$$ "

static const struct {
    const char *outer, *inner; /* The variables that each of two processes gives its child. */
    int status;
    const char *complaint;
} nestings[] = {
    {TORCHRUN_OF("1"), MPIRUN_OF("3"), 3,
     "rank 0 of 3 by OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE, which override RANK and "
     "WORLD_SIZE; its attempt tag is \"mpirun-77.\""},
    {RDZV_RUN_OF("4"), MPIRUN_OF("3"), 3, "\"mpirun-77.\""},
    {RDZV_RUN_OF("1"), TORCHRUN_OF("3"), 3, "of 3 by RANK and WORLD_SIZE, which override RDZV_"},
    {MPIRUN_OF("4"), RDZV_RUN_OF("3"), 3, "of 3 by RDZV_RANK and RDZV_SIZE, which override OMPI_"},
    {"RANK=junk ", MPIRUN_OF("3"), 3, "of 3 by OMPI_"},
    {TORCHRUN_OF("1"), "PMI_RANK=0 PMI_SIZE=3 ", 3, "of 3 by PMI_RANK and PMI_SIZE"},

    /* Slurm. */
    {"", SRUN_OF("2"), 3,
     "of 2 by SLURM_PROCID and SLURM_STEP_NUM_TASKS; its attempt tag is \"slurm-5.1.0\""},
    {"", SBATCH_OF("4"), 2, "SLURM_NTASKS is 4): start the program with srun"},
    {"", SBATCH_OF("1"), 0, ""},
    {SBATCH_OF("2"), MPIRUN_OF("2"), 3, "\"mpirun-77.\""},
    {SRUN_OF("1"), MPIRUN_OF("2"), 3, "\"mpirun-77.\""},
    {SRUN_OF("4"), TORCHRUN_OF("3") ON_NODES("1"), 3, "\"torchrun-t:29500\""},
    {SRUN_OF("2"), TORCHRUN_OF("4") ON_NODES("2"), 3, "\"torchrun-t:29500/slurm-5.1.0\""},
    {"", TORCHRUN_OF("4") SRUN_OF("3") AS_THE_TASK, 3, "of 3 by SLURM_PROCID"},
    {"", RDZV_RUN_OF("1") SRUN_OF("3") AS_THE_TASK, 3, "\"slurm-5.1.0\""},

    /* By hand. */
    {SRUN_OF("4"), "RDZV_RANK=1 RDZV_SIZE=2 ", 3, "rank 1 of 2 by RDZV_RANK"},
    {"", SRUN_OF("4") AS_THE_TASK "RDZV_RANK=1 RDZV_SIZE=2 ", 3, "rank 1 of 2 by RDZV_RANK"},
    {"", RDZV_RUN_OF("2") "RDZV_RANK=1 ", 3, "rank 1 of 2 by RDZV_RANK"},
    {"RDZV_RANK=1 RDZV_SIZE=2 ", MPIRUN_OF("1"), 3, "OMPI_COMM_WORLD_SIZE\n"},
    {"RDZV_RANK=0 RDZV_SIZE=1 ", MPIRUN_OF("3"), 3, "of 3 by OMPI_"},
    {MPIRUN_OF("2"), "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 ", 3, "\"mpirun-77.\""},
    {"", "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 ", 3, "\"port-7\""},
    {SRUN_OF("1"), "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 ", 3, "\"slurm-5.1.0/port-7\""},
    {RDZV_RUN_OF("1"), "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 ", 3, "\"r-0/port-7\""},
    {RDZV_RUN_OF("1"), MPIRUN_OF("3") "RDZV_ATTEMPT=mine ", 3, "\"mine\""},

    /* rdzv-run --torch. */
    {"", RDZV_RUN_OF("2") WITH_TORCH "RDZV_RANK=1 ", 3, "rank 1 of 2 by RDZV_RANK"},
    {RDZV_RUN_OF("2") WITH_TORCH, "RANK=1 ", 3, "\"r-0\""},
    {RDZV_RUN_OF("1") WITH_TORCH, "RANK=1 WORLD_SIZE=2 MASTER_PORT=7 ", 3, "\"r-0/port-7\""},
    {RDZV_RUN_OF("1") WITH_TORCH, TORCHRUN_OF("3"), 3, "\"torchrun-t:29500\""},
    {TORCHRUN_OF("2"), RDZV_RUN_OF("3") WITH_TORCH, 3, "\"r-0\""},
    {SRUN_OF("2"), RDZV_RUN_OF("4") WITH_TORCH ON_NODES("2"), 3, "\"r-0\""},
    {"", SRUN_OF("2") RDZV_RUN_OF("4") WITH_TORCH ON_NODES("2"), 3, "of 4 by RDZV_RANK"},

    /* All of one age, as in a container. */
    {"", SRUN_OF("2") TORCHRUN_OF("4") ON_NODES("2"), 3, "of 4 by RANK"},
    {"", SRUN_OF("1") MPIRUN_OF("2"), 3, "of 2 by OMPI_"},
    {"", RDZV_RUN_OF("1") TORCHRUN_OF("2") ON_NODES("2"), 2, "but RANK and WORLD_SIZE say"},
    {"", "RANK=0 WORLD_SIZE=1 " SRUN_OF("3") AS_THE_TASK, 2, "but SLURM_PROCID and"},
    {"", TORCHRUN_OF("1") MPIRUN_OF("3"), 2,
     "RANK and WORLD_SIZE say rank 0 of 1, but OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE say "
     "rank 0 of 3"},
};

/* The other ranks never come, so the join's error says what this one took itself for. */
START_TEST(a_join_believes_the_inner_launcher_or_names_both)
{
    for (size_t i = 0; i < ARRAY_SIZE(nestings); i++) {
        const char *outer =
            formatted("%s sh -c '\"$@\"; exit $?' launcher \"$@\"; exit $?", nestings[i].outer);
        const char *inner = formatted("%s exec \"$0\" barrier b -t0", nestings[i].inner);
        struct process *run =
            process_run(ARGS("sh", "-c", outer, "sh", "sh", "-c", inner, STORE_CLI), NULL);

        ck_assert_msg(run->status == nestings[i].status && strstr(run->err, nestings[i].complaint),
                      "%s, then %s: expected status %d and \"%s\", and got %d and \"%s\"",
                      nestings[i].outer, nestings[i].inner, nestings[i].status,
                      nestings[i].complaint, run->status, run->err);
        process_free(run);
    }
}
END_TEST

static struct process *join_with_own_rank(const char *variables, const char *size)
{
    const char *script =
        formatted("%s exec \"$0\" barrier b -t0 --rank 0 --size %s", variables, size);

    return process_start(ARGS("sh", "-c", script, STORE_CLI), NULL);
}

START_TEST(a_group_with_its_own_ranks_has_the_tag_of_a_launch_that_can_hold_it)
{
    assert_complains(join_with_own_rank(MPIRUN_OF("4"), "2"), 3, "\"mpirun-77.\"");
    assert_complains(join_with_own_rank(MPIRUN_OF("1") SRUN_OF("1"), "2"), 3, "rank 1 of 2\n");
    assert_complains(join_with_own_rank(TORCHRUN_OF("1") SRUN_OF("2"), "2"), 3, "\"slurm-5.1.0\"");
}
END_TEST

void add_launcher_tests(Suite *suite)
{
    add_daemon_case(suite, "launchers",
                    TESTS(a_join_believes_the_inner_launcher_or_names_both,
                          a_group_with_its_own_ranks_has_the_tag_of_a_launch_that_can_hold_it));
}
