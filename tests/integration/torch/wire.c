/* SPDX-License-Identifier: MIT */
/* Sends and receives the fields of PyTorch's protocol on blocking loopback sockets. */
#include "tests/integration/torch/wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "tests/lib/process.h"
#include "tests/lib/suite.h"

int dial_between(const char *source, const char *destination, int port)
{
    const struct timeval timeout = {.tv_sec = PROCESS_WAIT_MS / 1000};
    struct sockaddr_in from = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(source)};
    struct sockaddr_in to = {.sin_family = AF_INET,
                             .sin_port = htons((uint16_t)port),
                             .sin_addr.s_addr = inet_addr(destination)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert_int_eq(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), 0);
    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)), 0);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&from, sizeof(from)), 0);
    if (connect(fd, (struct sockaddr *)&to, sizeof(to)) == 0)
        return fd;
    ck_assert_int_eq(errno, ECONNREFUSED);
    close(fd);
    return -1;
}

int dial_from(const char *source, int port)
{
    return dial_between(source, "127.0.0.1", port);
}

int dial(int port)
{
    return dial_from("127.0.0.1", port);
}

int greet(int port)
{
    int fd = dial(port);

    ck_assert_int_ge(fd, 0);
    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    EXPECT_NOTHING(fd);
    return fd;
}

static void encode_number(struct rdzv_buffer *out, int64_t number)
{
    uint8_t bytes[8];

    rdzv_store_u64(bytes, (uint64_t)number);
    rdzv_buffer_append(out, bytes, sizeof(bytes));
}

void encode(struct rdzv_buffer *out, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    for (; *format; format++) {
        if (*format == 'b') {
            rdzv_buffer_append(out, &(uint8_t){(uint8_t)va_arg(arguments, int)}, 1);
        } else if (*format == 'n') {
            encode_number(out, va_arg(arguments, int));
        } else {
            const char *text = va_arg(arguments, const char *);

            encode_number(out, (int64_t)strlen(text));
            rdzv_buffer_append(out, text, strlen(text));
        }
    }
    va_end(arguments);
    ck_assert(!out->failed);
}

void send_bytes(int fd, const void *bytes, size_t size)
{
    ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);

    ck_assert_msg(sent >= 0 || errno == EPIPE || errno == ECONNRESET, "%s", strerror(errno));
}

bool receive_bytes(int fd, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(fd, (char *)bytes + done, size - done, 0);

        if (count == 0 || (count < 0 && errno == ECONNRESET))
            return false;
        ck_assert_msg(count > 0, "no reply: %s", strerror(errno));
        done += (size_t)count;
    }
    return true;
}

void expect_bytes(const char *where, int fd, const void *bytes, size_t size)
{
    char *got = calloc(1, size);

    ck_assert_msg(receive_bytes(fd, got, size), "%s: the daemon closed the connection", where);
    ck_assert_msg(memcmp(got, bytes, size) == 0, "%s: got \"%s\", not \"%s\"", where,
                  RDZV_ESCAPED(rdzv_mem(got, size)), RDZV_ESCAPED(rdzv_mem(bytes, size)));
    free(got);
}

void expect_close(const char *where, int fd)
{
    uint8_t byte = 0;

    ck_assert_msg(!receive_bytes(fd, &byte, 1), "%s: got the byte %u, not a close", where, byte);
    close(fd);
}

void expect_nothing(const char *where, int fd)
{
    static const char ping[] = {TORCH_PING, 'p', 'i', 'n', 'g'};

    send_bytes(fd, ping, sizeof(ping));
    expect_bytes(where, fd, ping + 1, sizeof(ping) - 1);
}
