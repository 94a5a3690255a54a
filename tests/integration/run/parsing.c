/* SPDX-License-Identifier: MIT */
/* What a command line means. The parser is linked in, so no line here starts anything. */
#include <rdzv/rdzv.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/run/launch.h"
#include "tools/rdzv-run/options.h"

/* @p line has variables and then arguments, with a space between any two. */
static struct options parse(const char *line)
{
    static char *argv[32];
    char *rest = (char *)formatted("%s", line);
    int argc = 0;

    argv[argc++] = (char *)"rdzv-run";
    for (char *word; (word = strsep(&rest, " "));) {
        if (argc == 1 && word[0] != '-' && strchr(word, '='))
            ck_assert_int_eq(putenv(word), 0);
        else
            argv[argc++] = word;
    }
    argv[argc] = NULL;
    return options_parse(argc, argv);
}

static const char *describe_meeting(const struct options *options)
{
    static const char *const servings[] = {"", " served", " implied"};
    const char *text = formatted("%d", options->nodes);

    if (options->is_elastic)
        text = formatted("%d:%s", options->min_nodes, text);
    text = options->node_rank == RDZV_ANY_RANK ? formatted("any of %s", text)
                                               : formatted("%d of %s", options->node_rank, text);
    if (options->endpoint)
        text = formatted("%s at %s%s", text, options->endpoint, servings[options->serving]);
    if (options->job)
        text = formatted("%s in %s", text, options->job);
    return options->master_port ? formatted("%s port %d", text, options->master_port) : text;
}

struct example {
    const char *line, *meaning;
};

#define AUTO "-n1 --nodes auto -e d -j j true"
#define SRUN "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_NTASKS=9 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=2 "
#define KUBEFLOW "PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=m PET_MASTER_PORT=7 "

static const struct example meetings[] = {
    {"-n1 true", "0 of 1"},
    {"-n1 --nodes 2 -e d -j j true", "any of 2 at d in j"},
    {"-n1 --nodes 2:2 -e d -j j true", "any of 2:2 at d in j"},
    {"-n1 --nodes 2 --node-rank 1 --serve -e d true", "1 of 2 at d served in default"},

    {"--nnodes 1:1 --rdzv-endpoint h:0 a.py", "0 of 1"},
    {"--nnodes 2:2 a.py", "0 of 2 at 127.0.0.1:29500 implied in default"},
    {"--nnodes 1:2 --node-rank 1 --master-addr h a.py", "1 of 2 at h:29500 implied in default"},
    {"--nnodes 1:4 --rdzv-endpoint localhost:0 --rdzv-conf use_libuv=0 a.py", "0 of 1"},
    {"--nnode=2 --node_rank=1 --master_addr=h --master_port=7 a.py",
     "1 of 2 at h:7 implied in default"},
    {"--nnodes 2 --master-addr ::1 a.py", "0 of 2 at [::1]:29500 implied in default"},
    {"--nnodes 2 --rdzv-endpoint [::1] a.py", "0 of 2 at [::1]:29400 implied in default"},
    {"--nnodes 2 --node-rank 5 --rdzv-backend c10d --rdzv-endpoint h:8 --master-addr m a.py",
     "any of 2 at h:8 implied in default"},
    {"--nnodes 1:3 --rdzv-endpoint h a.py", "any of 1:3 at h:29400 implied in default"},
    {"--standalone --nnodes 1:3 --master-port 7 a.py", "0 of 1"},
    {"--master-port 7 a.py", "0 of 1 port 7"},
    {"RDZV_ENDPOINT=d --nnodes 2 --master-addr m --master-port 7 a.py",
     "0 of 2 at d in default port 7"},
    {"-e d --nnodes 2 --rdzv-backend rdzv --rdzv-id 42 a.py", "any of 2 at d in 42"},
    {"-e d --nnodes 2 --rdzv-id a/b a.py", "0 of 2 at d in default"},
    {"-e d -j j --nnodes 2 --rdzv-id 42 a.py", "0 of 2 at d in j"},

    {KUBEFLOW "a.py", "1 of 2 at m:7 implied in default"},
    {KUBEFLOW "--nnodes 3 --master-port 8 a.py", "1 of 3 at m:8 implied in default"},
    {KUBEFLOW "-n4 --torch true", "0 of 1"},
    {"PET_STANDALONE=0 " KUBEFLOW "a.py", "1 of 2 at m:7 implied in default"},

    {SRUN "WORLD_SIZE=24 " AUTO, "2 of 3 at d in j"},
    {SRUN "--nodes auto --rdzv-endpoint h a.py", "2 of 3 at h:29400 implied in default"},
    {"SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=1 " AUTO, "0 of 1 at d in j"},
    {"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 " AUTO, "1 of 4 at d in j"},
    {"PMI_RANK=1 PMI_SIZE=4 " AUTO, "1 of 4 at d in j"},
    {KUBEFLOW "RANK=1 WORLD_SIZE=16 " AUTO, "1 of 2 at d in j"},
    {"PET_NNODES=2:4 PET_NODE_RANK=1 " AUTO, "any of 2:4 at d in j"},
    {"RANK=1 WORLD_SIZE=2 " AUTO, "1 of 2 at d in j"},
};

START_TEST(nodes_and_their_meeting_place_are_found)
{
    struct options options = parse(meetings[_i].line);

    ck_assert_str_eq(describe_meeting(&options), meetings[_i].meaning);
}
END_TEST

static const struct example programs[] = {
    {"train.py -n 2", "python3 -u train.py -n 2"},
    {"PYTHON_EXEC=/my/python absent.py", "/my/python -u absent.py"},
    {"RDZV_DEFAULT_PYTHON=/env/python train.py", "/env/python -u train.py"},
    {"RDZV_DEFAULT_PYTHON=/env/python PYTHON_EXEC=mine train.py", "mine -u train.py"},
    {"--standalone train.py -- a --", "python3 -u train.py a --"},
    {"--standalone -m tool a", "python3 -u -m tool a"},
    {"--standalone bin/tool", "python3 -u bin/tool"},
    {"--standalone --no-python train.py", "train.py"},
    {"--standalone tool train.py", "tool train.py"},
    {"--standalone /proc/self/exe", "/proc/self/exe"},
    {"-n2 --torch train.py", "python3 -u train.py"},
    {"-n2 --torch bin/tool.py", "bin/tool.py"},
    {"-n2 -- train.py -- a", "train.py -- a"},
    {"-n2 --tee 3 train.py", "python3 -u train.py"},
};

/* Among a script that cannot be executed, and a PATH of two that can. */
START_TEST(python_runs_what_cannot_run_by_itself)
{
    ck_assert_int_eq(chdir(temp_folder()), 0);
    ck_assert(
        try_script("mkdir bin tool && touch train.py bin/tool bin/tool.py && chmod +x bin/*"));
    setenv("PATH", "absent:bin", 1);
    unsetenv("PYTHON_EXEC");

    struct options options = parse(programs[_i].line);
    const char *command = options.program[0];

    for (char **word = options.program + 1; *word; word++)
        command = formatted("%s %s", command, *word);
    ck_assert_str_eq(command, programs[_i].meaning);
}
END_TEST

static const struct example durations[] = {
    {"-n1 true", "grace 5 timeout 300 last call 30 peer 60"},
    {"-n1 --torch --last-call 2 true", "grace 30 timeout 300 last call 2 peer 60"},
    {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=9 a.py", "grace 9 timeout 900 last call 30 peer 60"},
    {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=9 --standalone --shutdown-timeout 0 a.py",
     "grace 0 timeout 600 last call 30 peer 60"},
    {"RDZV_TIMEOUT=4 PET_SHUTDOWN_TIMEOUT=9 --grace 1m a.py",
     "grace 60 timeout 4 last call 30 peer 60"},
    {"RDZV_TIMEOUT=4 --rdzv-conf join_timeout=7,timeout=8,last_call_timeout=1,read_timeout=2,"
     "keep_alive_interval=4 a.py",
     "grace 30 timeout 7 last call 1 peer 12"},
};

START_TEST(a_flag_beats_a_variable_which_beats_the_default)
{
    struct options options = parse(durations[_i].line);

    ck_assert_str_eq(formatted("grace %d timeout %d last call %d peer %d",
                               (int)options.grace_ms / 1000, (int)options.timeout_ms / 1000,
                               (int)options.last_call_ms / 1000,
                               (int)options.peer_timeout_ms / 1000),
                     durations[_i].meaning);
}
END_TEST

START_TEST(streams_are_chosen_for_each_rank)
{
    struct options options = parse("-n3 -r=0:1,2:2 -t3 --local_ranks_filter 0,2 true");
    const struct output_options *output = &options.output;

    ck_assert_mem_eq(output->redirects.by_rank, "\1\0\2", 4);
    ck_assert_mem_eq(output->tee.by_rank, "\3\3\3", 3);
    ck_assert_mem_eq(output->shown.by_rank, "\3\0\3", 4);
    ck_assert(options.torch);
}
END_TEST

START_TEST(torchruns_flags_reach_their_options)
{
    struct options options = parse("--nproc gpu --numa_binding node --master-port 7 --local-addr h "
                                   "--signals-to-handle SIGUSR1 --rdzv-conf is_host=False a.py");

    ck_assert_int_eq(options.rank_unit, RANKS_PER_GPU);
    ck_assert_int_eq(options.binding, BIND_NUMA);
    ck_assert_int_eq(options.torch_port, PORT_ON_FIRST_NODE);
    ck_assert_int_eq(options.is_host, HOST_NO);
    ck_assert_str_eq(options.local_addr, "h");
    ck_assert(options.torch && options.fresh_job && options.needs_relay);
    ck_assert(sigismember(&options.stop_signals, SIGUSR1));
    ck_assert(!sigismember(&options.stop_signals, SIGUSR2));
}
END_TEST

void add_parsing_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "parsing");

    tcase_add_loop_test(tcase, nodes_and_their_meeting_place_are_found, 0, ARRAY_SIZE(meetings));
    tcase_add_loop_test(tcase, python_runs_what_cannot_run_by_itself, 0, ARRAY_SIZE(programs));
    tcase_add_loop_test(tcase, a_flag_beats_a_variable_which_beats_the_default, 0,
                        ARRAY_SIZE(durations));
    tcase_add_test(tcase, streams_are_chosen_for_each_rank);
    tcase_add_test(tcase, torchruns_flags_reach_their_options);
}
