/* SPDX-License-Identifier: MIT */
/* Host names that are slow, unknown or have a dead address, from a resolver of the test's own. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <semaphore.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

#define DEAD_ADDRESS "127.0.0.2"

static sem_t slow_lookup_began;

/* Takes the place of libc's for librdzv, and passes on every name but these three. */
RDZV_API int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                         struct addrinfo **pai)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");

    if (name && strcmp(name, "slow.invalid") == 0) {
        sem_post(&slow_lookup_began);
        sleep(PROCESS_WAIT_MS / 1000);
        return EAI_AGAIN;
    }
    if (name && strcmp(name, "unknown.invalid") == 0)
        return EAI_NONAME;
    if (!name || strcmp(name, "two.invalid") != 0)
        return real(name, service, req, pai);

    int error = real(DEAD_ADDRESS, service, req, pai);
    return error ? error : real("127.0.0.1", service, req, &(*pai)->ai_next);
}

START_TEST(a_slow_lookup_holds_up_no_cancel_deadline_or_free)
{
    sem_init(&slow_lookup_began, 0, 0);

    struct rdzv_client *patient = new_client("slow.invalid", RDZV_FOREVER);
    struct rdzv_client *hasty = new_client("slow.invalid", 300);
    struct background *connecting = background_start(call_connect, patient);
    uint64_t began_at = rdzv_now_ms();

    ck_assert_int_eq(sem_wait(&slow_lookup_began), 0);
    rdzv_client_cancel(patient);
    assert_status(background_finish(connecting), RDZV_ERR_CANCELLED);
    assert_fails(rdzv_client_connect(hasty), RDZV_ERR_UNREACHABLE, "lookup has not finished");
    rdzv_client_free(patient);
    rdzv_client_free(hasty);
    ck_assert_uint_lt(rdzv_now_ms() - began_at, PROCESS_WAIT_MS / 2);
}
END_TEST

START_TEST(an_unknown_host_is_named)
{
    struct rdzv_client *client = new_client("unknown.invalid", 500);

    assert_fails(rdzv_client_connect(client), RDZV_ERR_UNREACHABLE,
                 "look up the host \"unknown.invalid\"");
    rdzv_client_free(client);
}
END_TEST

/* A listener whose queue is full ignores further connection requests, as a dead host does. */
static void make_black_hole(const struct listener *beside)
{
    struct sockaddr_in address;
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert_int_eq(getsockname(beside->fd, (struct sockaddr *)&address, &size), 0);
    address.sin_addr.s_addr = inet_addr(DEAD_ADDRESS);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(listen(fd, 0), 0);
    raw_connect(formatted(DEAD_ADDRESS "%s", strrchr(beside->endpoint, ':')));
}

START_TEST(a_dead_address_is_passed_over_and_not_tried_first_again)
{
    struct listener listener = raw_listen();
    struct rdzv_client *client =
        new_client(formatted("two.invalid%s", strrchr(listener.endpoint, ':')), RDZV_FOREVER);

    make_black_hole(&listener);

    struct background *connecting = background_start(call_connect, client);
    int fd = raw_accept_client(&listener);
    ck_assert_uint_eq(raw_read_request(fd).hello.connection, 2);
    raw_send_welcome(fd, RDZV_NEVER, 0);
    assert_ok(background_finish(connecting));

    close(fd);
    ck_assert_uint_eq(raw_read_request(raw_accept_client(&listener)).hello.connection, 3);
    rdzv_client_free(client);
}
END_TEST

void add_name_tests(Suite *suite)
{
    add_plain_case(suite, "names",
                   TESTS(a_slow_lookup_holds_up_no_cancel_deadline_or_free,
                         an_unknown_host_is_named,
                         a_dead_address_is_passed_over_and_not_tried_first_again));
}
