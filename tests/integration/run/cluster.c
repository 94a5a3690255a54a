/* SPDX-License-Identifier: MIT */
/* The test program of rdzv-run on several nodes. */
#include "tests/integration/run/cluster.h"

struct process *cluster_start_node(struct cluster *cluster, int node, const char *flag)
{
    static const char *const ranks[CLUSTER_MAX] = {"-n2", "-n1", "-n3"};
    const char *argv[24] = {
        RDZV_RUN,
        ranks[node],
        formatted("--nodes=%d", cluster->size),
        formatted("--node-rank=%d", node),
        formatted("-e%s", cluster->endpoint),
        "-jtrain",
    };
    const struct process_options options = {
        .env = ARGS(formatted("RDZV_NODE=node%d", node), formatted("CLI=%s", STORE_CLI),
                    cluster->variable),
        .input = "input",
    };
    size_t count = 6;

    for (const char *const *each = cluster->flags; each && *each; each++)
        argv[count++] = *each;
    argv[count++] = flag ? flag : "--";
    argv[count++] = "sh";
    argv[count++] = "-c";
    argv[count] = cluster->script;
    return cluster->node[node] = process_start(argv, &options);
}

void cluster_start(struct cluster *cluster)
{
    for (int node = 0; node < cluster->size; node++)
        cluster_start_node(cluster, node, NULL);
}

void cluster_wait_ready(struct cluster *cluster)
{
    for (int node = 0; node < cluster->size; node++)
        process_wait_line(cluster->node[node], "ready");
}

void cluster_kill(struct cluster *cluster, int node)
{
    process_free(cluster->node[node]);
    cluster->node[node] = NULL;
}

static const char *last_line(const struct process *process)
{
    const char *end = process->err_size ? memrchr(process->err, '\n', process->err_size - 1) : NULL;

    return formatted("%s", end ? end + 1 : process->err);
}

const char *cluster_finish(struct cluster *cluster, int status)
{
    const char *report = NULL;

    for (int node = 0; node < cluster->size; node++) {
        struct process *launcher = cluster->node[node];

        if (!launcher)
            continue;
        assert_exits(launcher, status);
        if (report && status != 0)
            ck_assert_str_eq(last_line(launcher), report);
        report = last_line(launcher);
    }
    for (int node = 0; node < cluster->size; node++)
        cluster_kill(cluster, node);
    return report;
}

const char *new_key(void)
{
    const char *path = temp_path("key");
    struct process *keygen = process_run(ARGS(STORE_CLI, "keygen", path), NULL);

    assert_exits(keygen, 0);
    process_free(keygen);
    return path;
}

const char *token_file_of_job(const struct daemon *daemon, const char *key_file)
{
    const char *path = temp_path("token");
    const char *script = "eval \"$(\"$0\" --token-file \"$1\" job create train)\"; umask 077;"
                         "printf %s \"$RDZV_TOKEN\" >\"$2\"";
    struct process *create = process_run(ARGS("sh", "-c", script, STORE_CLI, key_file, path),
                                         &(struct process_options){.env = ARGS(daemon->variable)});

    assert_exits(create, 0);
    process_free(create);
    return path;
}

int main(void)
{
    Suite *suite = suite_create("rdzv-run on several nodes");

    add_node_tests(suite);
    add_serving_tests(suite);
    add_host_tests(suite);
    add_hang_tests(suite);
    return suite_run(suite);
}
