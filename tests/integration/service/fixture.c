/* SPDX-License-Identifier: MIT */
/* The test program of rdzvd as a service. */
#include "tests/integration/service/fixture.h"

#include <sys/socket.h>

const char *config_with(const char *text)
{
    const char *path = temp_path("rdzvd.conf");

    write_file(path, text, strlen(text));
    return path;
}

struct rdzv_client *client_of(const char *endpoint)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;

    options.endpoint = endpoint;
    options.timeout_ms = PROCESS_WAIT_MS;
    assert_ok(rdzv_client_new(&options, &client));
    assert_ok(rdzv_client_connect(client));
    return client;
}

void limit_reads(int fd)
{
    const struct timeval limit = {.tv_sec = PROCESS_WAIT_MS / 1000};

    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)), 0);
}

int main(void)
{
    Suite *suite = suite_create("service");

    add_address_tests(suite_add_case(suite, "addresses"));
    add_completion_tests(suite_add_case(suite, "completion"));
    add_config_file_tests(suite_add_case(suite, "config_file"));
    add_metrics_tests(suite_add_case(suite, "metrics"));
    add_reload_tests(suite_add_case(suite, "reload"));
    add_systemd_tests(suite_add_case(suite, "systemd"));
    return suite_run(suite);
}
