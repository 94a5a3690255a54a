/* SPDX-License-Identifier: MIT */
/* Peers that speak version 1 of the protocol. */
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

/* Such a client insists on that version, and shows the whole body of an error to its user. */
START_TEST(a_client_of_version_1_gets_that_version_and_errors_without_fields)
{
    const struct rdzv_hello hello = {
        .client_id = rdzv_str("sixteen bytes..."), .connection = 1, .job = rdzv_str("default")};
    const struct rdzv_join alone = {.name = rdzv_str("world"), .size = 2};
    int fd = raw_connect(the_daemon.endpoint);
    char greeting[RDZV_GREETING_SIZE];

    ck_assert(raw_write(fd, "RDZV?\n\1\0", sizeof(greeting)));
    raw_send_request(fd, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    raw_read(fd, greeting, sizeof(greeting));
    ck_assert_mem_eq(greeting, "RDZV!\n\1\0", sizeof(greeting));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);

    raw_send_request(fd, &(struct rdzv_wire_request){.op = RDZV_OP_JOIN, .id = 1, .join = alone});
    struct rdzv_wire_reply answer = raw_read_answer(fd);
    ck_assert_int_eq(answer.status, RDZV_ERR_TIMEOUT);
    assert_contains(answer.body.data, "missing rank 1 of 2");
    ck_assert_uint_eq(answer.body.size, strlen(answer.body.data));
    close(fd);
}
END_TEST

START_TEST(a_daemon_of_version_1_is_named_and_not_waited_for)
{
    struct listener listener = raw_listen();
    struct rdzv_client *client = new_client(listener.endpoint, RDZV_FOREVER);
    struct background *connecting = background_start(call_connect, client);
    int fd = raw_accept_client(&listener);

    ck_assert(raw_write(fd, "RDZV!\n\1\0", RDZV_GREETING_SIZE));
    assert_fails(background_finish(connecting), RDZV_ERR_UNSUPPORTED, "upgrade the daemon first");
    rdzv_client_free(client);
    close(fd);
    close(listener.fd);
}
END_TEST

void add_version_tests(Suite *suite)
{
    add_daemon_case(suite, "versions",
                    TESTS(a_client_of_version_1_gets_that_version_and_errors_without_fields,
                          a_daemon_of_version_1_is_named_and_not_waited_for));
}
