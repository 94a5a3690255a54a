/* SPDX-License-Identifier: MIT */
/* What rdzv-run says about a bad command line, and when it is asked for help. */
#include "tests/integration/run/launch.h"

struct mistake {
    const char *arguments; /* For a shell. */
    const char *message;
};

static const struct mistake ours[] = {
    {"true", "with -n"},
    {"-n 2", "name the program"},
    {"-n 0 true", "-n: \"0\" is not a whole number from 1"},
    {"-n four true", "-n: \"four\""},
    {"-n 2 --frobnicate true", "--frobnicate"},
    {"-n 2 -e host:99999 true", "-e: bad address \"host:99999\""},
    {"-n 2 -j a/b true", "-j: bad job name \"a/b\""},
    {"-n 2 --grace soon true", "--grace: bad duration \"soon\""},
    {"-n 2 --hang-timeout soon true", "--hang-timeout: bad duration \"soon\""},
    {"-n 2 --hang-timeout 0 true", "is too short: give at least 1s, or never"},
    {"-n 2 --max-restarts -1 true", "--max-restarts: \"-1\""},
    {"-n 2 --nodes 2 --node-rank 2 -e 127.0.0.1 -j a true", "below --nodes"},
    {"-n 2 --nodes 2 --node-rank 1 -j a true", "the same --endpoint and --job"},
    {"-n 2 --nodes 2 --node-rank 1 -e 127.0.0.1 true", "the same --endpoint and --job"},
    {"-n 2 --serve true", "--serve: say where"},
    {"-n 2 --token-file /absent true", "--token-file: \"/absent\": No such file"},
    {"-n 2 --token-file /dev/null true", "regular file"},
    {"-n 2 --torch --torch-store some true", "neither first-node nor each-node"},
    {"-n 2 --torch-store each-node true", "--torch-store: it needs --torch"},
    {"-n 2 --torch --torch-store first-node --no-relay true", "the port is on the daemon"},
    {"-n 2 --torch --allow 10.0.0.0/33 true", "--allow: bad range of addresses"},
    {"-n 2 --torch $(seq -f --allow=10.0.0.%g 65) true", "at most 64"},
    {"-n 2 --allow 10.0.0.0/8 true", "--allow: it needs --torch"},
    {"-n 2 --torch --allow 10.0.0.0/8 --no-relay true", "leave --no-relay out"},
    {"-n 2 --torch --allow 10.0.0.0/8 --torch-store each-node true", "other hosts cannot reach"},
    {"-n", "-n: it needs a value"},
    {"-n 2 -x true", "unknown option \"-x\""},
    {"-n 2 --=1 true", "unknown option"},
    {"-n 2 --label=yes true", "--label: it takes no value"},
    {"-n 2 --max 1 true", "--max could be --max-failures or --max-restarts"},
    {"-n 2 --bind socket true", "--bind: \"socket\" is neither none, core nor numa"},
    {"-n 2 --max-failures x true", "--max-failures: \"x\""},
    {"-n 2 --last-call soon true", "--last-call: bad duration"},
    {"-n 2 --nodes 3:2 true", "MIN is 3, which is above MAX, 2"},
    {"-n 2 --nodes 0:2 true", "--nodes: \"0\""},
    {"-n 2 --nodes 1:2:3 true", "--nodes: \"2:3\""},
    {"-n 2 --nodes 1:1 true", "the same --endpoint and --job"},
    {"-n 2 --nodes 1:2 --node-rank 0 true", "the daemon numbers the nodes"},
    {"-n 2 --nodes 1:2 --serve -e 127.0.0.1 true", "run rdzvd"},
    {"-n 2 --nodes auto true", "no variable of Slurm, MPI or Kubeflow"},
    {"-n 2 --nodes auto --node-rank 0 true", "leave one of them out"},
    {"-n 2 --tee 4 true", "--tee: \"4\" is not a whole number from 0 to 3"},
    {"-n 2 -r 0:1,2 true", "-r: \"2\" is not LOCAL_RANK:STREAMS"},
    {"-n 2 -r 16384:1 true", "-r: \"16384\""},
    {"-n 2 --local-ranks-filter 0, true", "--local-ranks-filter: \"\""},
    {"-n 2 --local-ranks-filter $(printf %0300d 1) true", "is too long"},
};

static const struct mistake torchruns[] = {
    {"--standalone", "name the program"},
    {"--nproc_per_node xpu a.py", "or gpu, cpu or auto"},
    {"--standalone --nnodes 2 a.py", "it means one node"},
    {"--nodes 2 a.py", "give all the same --rdzv-endpoint"},
    {"--nnodes 2 --rdzv-backend etcd a.py", "cannot meet through \"etcd\": give c10d"},
    {"--nnodes 2 --rdzv-endpoint localhost:0 a.py", "give one above 0"},
    {"--nnodes 2 --master-addr $(printf %0300d 1) a.py", "is too long"},
    {"--master-port 65536 a.py", "--master-port: \"65536\""},
    {"--master-port 29500 --no-relay a.py", "leave out this flag, or --no-relay"},
    {"--master-port 29500 --torch-store each-node a.py", "or --torch-store each-node"},
    {"--rdzv-conf protocol=https a.py", "\"protocol\" is neither timeout, join_timeout"},
    {"--rdzv-conf timeout a.py", "is not KEY=VALUE"},
    {"--rdzv-conf timeout=0 a.py", "--rdzv-conf: \"0\""},
    {"--rdzv-conf is_host=maybe a.py", "neither true nor false"},
    {"--rdzv-conf store_type=file a.py", "over TCP alone"},
    {"--no-python -m a", "a module needs Python"},
    {"--logs-specs mine a.py", "use --log-dir"},
    {"--event-log-handler console a.py", "leave it out"},
    {"--print-completion bash", "no completion script"},
    {"--start-method thread a.py", "neither spawn, fork nor forkserver"},
    {"--monitor-interval nan a.py", "not a number of seconds"},
    {"--numa-binding core a.py", "neither node, socket, exclusive nor core-complex"},
    {"--signals-to-handle SIGTERM,SIGKILL a.py", "\"SIGKILL\" is neither SIGTERM"},
    {"--shutdown-timeout -1 a.py", "--shutdown-timeout: bad duration"},
};

static void assert_refused(const char *variables, struct mistake mistake)
{
    const char *command = formatted("%s exec \"$0\" %s", variables, mistake.arguments);
    struct process *run = process_run(ARGS("sh", "-c", command, RDZV_RUN), NULL);

    ck_assert_msg(run->status == 2 && strstr(run->err, mistake.message),
                  "%s: expected status 2 and \"%s\", and got %d and \"%s\"", command,
                  mistake.message, run->status, run->err);
    process_free(run);
}

START_TEST(a_mistake_is_named)
{
    for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
        assert_refused("", ours[i]);
}
END_TEST

START_TEST(what_torchrun_would_take_and_we_cannot_is_refused)
{
    for (size_t i = 0; i < ARRAY_SIZE(torchruns); i++)
        assert_refused("", torchruns[i]);
}
END_TEST

static const struct {
    const char *variables;
    struct mistake mistake;
} bad_variables[] = {
    {"RDZV_ENDPOINT=::1", {"-n 1 true", "RDZV_ENDPOINT: bad address"}},
    {"PET_NNODES=some", {"a.py", "PET_NNODES: \"some\""}},
    {"PET_STANDALONE=yes", {"a.py", "PET_STANDALONE: \"yes\""}},
    {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=x", {"a.py", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT: bad"}},
    {"TORCHELASTIC_ENABLE_FILE_TIMER=1", {"a.py", "no watchdog"}},
    {"SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=2", {"-n 1 --nodes auto true", "put `srun"}},
    {"OMPI_COMM_WORLD_RANK=0", {"-n 1 --nodes auto true", "but OMPI_COMM_WORLD_SIZE is not"}},
    {"PET_NNODES=2 PET_NODE_RANK=2", {"-n 1 --nodes auto true", "PET_NODE_RANK: \"2\""}},
    {"WORLD_SIZE=16", {"-n 1 --nodes auto true", "no variable of"}},
};

START_TEST(a_bad_variable_is_named)
{
    for (size_t i = 0; i < ARRAY_SIZE(bad_variables); i++)
        assert_refused(bad_variables[i].variables, bad_variables[i].mistake);
}
END_TEST

START_TEST(help_fits_a_screen)
{
    struct process *help = process_run(ARGS(RDZV_RUN, _i ? "--help-torchrun" : "--help"), NULL);

    assert_exits(help, 0);
    assert_contains(help->out, "Usage: rdzv-run ");
    ck_assert_int_le(count_of(help->out, "\n"), 24);
    for (const char *line = help->out; *line; line = strchr(line, '\n') + 1)
        ck_assert_msg(strcspn(line, "\n") <= 80, "too long: %.90s", line);
    process_free(help);
}
END_TEST

START_TEST(the_version_goes_to_standard_output)
{
    struct process *version = process_run(ARGS(RDZV_RUN, "--version"), NULL);

    assert_exits(version, 0);
    ck_assert_str_eq(version->out, "rdzv-run " PACKAGE_VERSION "\n");
    process_free(version);
}
END_TEST

void add_usage_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "usage");

    tcase_add_test(tcase, a_mistake_is_named);
    tcase_add_test(tcase, what_torchrun_would_take_and_we_cannot_is_refused);
    tcase_add_test(tcase, a_bad_variable_is_named);
    tcase_add_loop_test(tcase, help_fits_a_screen, 0, 2);
    tcase_add_test(tcase, the_version_goes_to_standard_output);
}
