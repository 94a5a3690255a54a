/* SPDX-License-Identifier: MIT */
/* The protocol without librdzv and without rdzvd. */
#include "tests/integration/client/raw.h"

#include <unistd.h>

#include "common/address.h"
#include "common/io.h"
#include "tests/integration/client/fixture.h"

static uint8_t last_frame[4096];

struct listener raw_bind(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    return (struct listener){fd, formatted("127.0.0.1:%u", ntohs(address.sin_port))};
}

struct listener raw_listen(void)
{
    struct listener listener = raw_bind();

    ck_assert_int_eq(listen(listener.fd, SOMAXCONN), 0);
    return listener;
}

int raw_accept(const struct listener *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

    ck_assert_int_ge(fd, 0);
    return fd;
}

int raw_try_connect(const char *endpoint)
{
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    struct rdzv_address address;
    size_t count;

    assert_ok(rdzv_address_parse(endpoint, &address));
    assert_ok(rdzv_address_resolve(&address, resolved, &count));

    int fd = socket(resolved->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, &resolved->any, resolved->size) == 0)
        return fd;
    close(fd);
    return -1;
}

int raw_connect(const char *endpoint)
{
    int fd = raw_try_connect(endpoint);

    ck_assert_msg(fd >= 0, "nothing listens on %s", endpoint);
    return fd;
}

bool raw_write(int fd, const void *bytes, size_t size)
{
    return send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

void raw_read(int fd, void *bytes, size_t size)
{
    if (size > 0)
        ck_assert_int_eq(recv(fd, bytes, size, MSG_WAITALL), size);
}

void raw_await_close(int fd)
{
    char ignored[4096];

    while (recv(fd, ignored, sizeof(ignored), 0) > 0)
        continue;
    close(fd);
}

static size_t read_frame(int fd)
{
    raw_read(fd, last_frame, sizeof(uint32_t));

    size_t size = rdzv_load_u32(last_frame);
    ck_assert_uint_ge(size, RDZV_REQUEST_HEADER_SIZE);
    ck_assert_uint_lt(size, sizeof(last_frame));
    raw_read(fd, last_frame + sizeof(uint32_t), size - sizeof(uint32_t));
    last_frame[size] = '\0';
    return size;
}

static void send_greeting(int fd, const char *magic)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    rdzv_greeting_encode(greeting, magic, RDZV_PROTOCOL_VERSION);
    ck_assert(raw_write(fd, greeting, sizeof(greeting)));
}

static void read_greeting(int fd, const char *magic)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    raw_read(fd, greeting, sizeof(greeting));
    ck_assert_mem_eq(greeting, magic, RDZV_MAGIC_SIZE);
}

int raw_client_with_flags(const char *endpoint, const struct rdzv_hello *hello, uint16_t flags)
{
    int fd = raw_connect(endpoint);

    send_greeting(fd, RDZV_CLIENT_MAGIC);
    raw_send_request(
        fd, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .flags = flags, .hello = *hello});
    read_greeting(fd, RDZV_DAEMON_MAGIC);
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
    return fd;
}

int raw_client_with(const char *endpoint, const struct rdzv_hello *hello)
{
    return raw_client_with_flags(endpoint, hello, 0);
}

int raw_client(const char *endpoint)
{
    uint8_t id[RDZV_CLIENT_ID_SIZE];
    const struct rdzv_hello hello = {
        .client_id = {id, sizeof(id)},
        .connection = 1,
        .job = rdzv_str("default"),
        .host = rdzv_str("raw"),
    };

    ck_assert(rdzv_random_bytes(id, sizeof(id)));
    return raw_client_with(endpoint, &hello);
}

void raw_send_request(int fd, const struct rdzv_wire_request *request)
{
    struct rdzv_buffer frame = {0};

    rdzv_wire_request_encode(&frame, request);
    ck_assert(raw_write(fd, frame.data, frame.size));
    rdzv_buffer_free(&frame);
}

struct rdzv_wire_reply raw_read_answer(int fd)
{
    struct rdzv_wire_reply reply;

    do
        rdzv_wire_reply_decode(last_frame, read_frame(fd), &reply);
    while (reply.kind != RDZV_REPLY_ANSWER);
    return reply;
}

struct rdzv_wire_reply raw_await_answer(int fd, uint64_t id, enum rdzv_status status)
{
    struct rdzv_wire_reply reply;

    do
        reply = raw_read_answer(fd);
    while (reply.id != id);
    ck_assert_msg(reply.status == status, "status %d: %s", reply.status,
                  (const char *)reply.body.data);
    return reply;
}

uint64_t raw_await_handle(int fd, uint64_t id)
{
    struct rdzv_membership membership;

    ck_assert(rdzv_membership_decode(raw_await_answer(fd, id, RDZV_OK).body, &membership));
    return membership.group;
}

struct rdzv_wire_request raw_read_request(int fd)
{
    struct rdzv_wire_request request;

    assert_ok(rdzv_wire_request_decode(last_frame, read_frame(fd), &request));
    return request;
}

void raw_send_reply(int fd, const struct rdzv_wire_reply *reply)
{
    uint8_t header[RDZV_REPLY_HEADER_SIZE];

    rdzv_wire_reply_encode_header(header, reply);
    ck_assert(raw_write(fd, header, sizeof(header)));
    ck_assert(reply->body.size == 0 || raw_write(fd, reply->body.data, reply->body.size));
}

int raw_accept_client(const struct listener *listener)
{
    int fd = raw_accept(listener);

    read_greeting(fd, RDZV_CLIENT_MAGIC);
    return fd;
}

void raw_send_welcome(int fd, uint64_t peer_timeout_ms, uint64_t held_id)
{
    struct rdzv_welcome welcome = {
        .instance = 77, .peer_timeout_ms = peer_timeout_ms, .max_message = 1 << 26};
    struct rdzv_buffer body = {0};
    uint8_t item[12];

    rdzv_store_u32(item, sizeof(held_id));
    rdzv_store_u64(item + 4, held_id);
    if (held_id)
        welcome.held = (struct rdzv_list){1, {item, sizeof(item)}};
    rdzv_welcome_encode(&body, &welcome);
    send_greeting(fd, RDZV_DAEMON_MAGIC);
    raw_send_reply(fd, &(struct rdzv_wire_reply){.body = {body.data, body.size}});
    rdzv_buffer_free(&body);
}
