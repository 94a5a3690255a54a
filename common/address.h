/* SPDX-License-Identifier: MIT */
/* Addresses: HOST, HOST:PORT, [IPv6], [IPv6]:PORT, unix:PATH and unix:@NAME. */
#pragma once

#include <netinet/in.h>
#include <rdzv/rdzv.h>
#include <sys/socket.h>
#include <sys/un.h>

#define RDZV_UNIX_PREFIX "unix:"
#define RDZV_DEFAULT_ENDPOINT "127.0.0.1:29300"
#define RDZV_SYSTEM_SOCKET "/run/rdzv/rdzv.sock"

/* The prefix of the abstract socket of rdzv-run's embedded daemon, which is up before any rank. */
#define RDZV_LAUNCHER_SOCKET "rdzv-run-"

enum {
    RDZV_DEFAULT_PORT = 29300,
    RDZV_HOST_MAX = 256,
    RDZV_ADDRESS_TEXT_MAX = RDZV_HOST_MAX + 16,
    RDZV_RESOLVED_MAX = 16,
};

/** An address as it was written. */
struct rdzv_address {
    bool is_unix;
    char host[RDZV_HOST_MAX]; /* Without brackets. For a Unix socket, PATH or @NAME. */
    uint16_t port;
};

/** An address as the kernel takes it. */
struct rdzv_sockaddr {
    socklen_t size;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
};

/** Check and split @p text, with no name lookup. Port 0 is accepted, for listeners. */
enum rdzv_status rdzv_address_parse(const char *text, struct rdzv_address *out);

/** Whether @p text, which rdzv_address_parse() has read as a TCP address, gave a port. */
bool rdzv_address_names_port(const char *text);

/** The text that rdzv_address_parse() reads back. Returns @p out. */
char *rdzv_address_format(char out[RDZV_ADDRESS_TEXT_MAX], const struct rdzv_address *address);

/** Find at least one socket address, or return RDZV_ERR_UNREACHABLE. A host name may block. */
enum rdzv_status rdzv_address_resolve(const struct rdzv_address *address,
                                      struct rdzv_sockaddr out[RDZV_RESOLVED_MAX], size_t *count);

/** Find the local source address of the route to @p destination. Sets errno on failure. */
bool rdzv_address_source(const struct rdzv_sockaddr *destination, struct rdzv_sockaddr *out);

/** Whether this machine could listen at the IP address, on some port. */
bool rdzv_sockaddr_can_bind(const struct rdzv_sockaddr *sockaddr);

/* For these three, @p sockaddr must be an IP address. */
bool rdzv_sockaddr_is_wildcard(const struct rdzv_sockaddr *sockaddr);
uint16_t rdzv_sockaddr_port(const struct rdzv_sockaddr *sockaddr);
void rdzv_sockaddr_set_port(struct rdzv_sockaddr *sockaddr, uint16_t port);

/** Whether both are IP addresses, with the same host and port. */
bool rdzv_sockaddr_equal(const struct rdzv_sockaddr *a, const struct rdzv_sockaddr *b);

/** Convert a socket address to its numeric form, with no reverse lookup. */
void rdzv_address_from_sockaddr(const struct rdzv_sockaddr *sockaddr, struct rdzv_address *out);

/** Print a socket address in numeric form. Returns @p out. */
char *rdzv_sockaddr_format(char out[RDZV_ADDRESS_TEXT_MAX], const struct rdzv_sockaddr *sockaddr);
