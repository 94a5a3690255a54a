/* SPDX-License-Identifier: MIT */
/* Parses, resolves and prints addresses. */
#include "common/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

#define HOST_ALPHABET "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* Each parser returns a description of what is wrong, or NULL. */

static const char *parse_unix(const char *path, struct rdzv_address *out)
{
    size_t length = strlen(path);

    if (length == 0 || strcmp(path, "@") == 0)
        return "the socket has no name";
    if (length >= sizeof((struct sockaddr_un){0}.sun_path))
        return "a socket's path holds at most 107 bytes";
    out->is_unix = true;
    memcpy(out->host, path, length + 1);
    return NULL;
}

static const char *parse_port(const char *rest, struct rdzv_address *out)
{
    int64_t port = RDZV_DEFAULT_PORT;

    if (*rest && (rest[0] != ':' || rest[1] < '0' || rdzv_parse_int(rest + 1, 0, 65535, &port)))
        return "the port must be a number up to 65535";
    out->port = (uint16_t)port;
    return NULL;
}

static const char *parse_ipv6(const char *text, struct rdzv_address *out)
{
    const char *close = strchr(text, ']');
    char number[INET6_ADDRSTRLEN];
    struct in6_addr ignored;

    if (!close)
        return "the closing bracket is missing";

    size_t length = (size_t)(close - text) - 1;
    size_t number_length = strcspn(text + 1, "%]"); /* An interface may follow a percent sign. */
    if (length >= sizeof(out->host) || number_length >= sizeof(number))
        return "the brackets do not hold an IPv6 address";
    snprintf(number, sizeof(number), "%.*s", (int)number_length, text + 1);
    if (inet_pton(AF_INET6, number, &ignored) != 1)
        return "the brackets do not hold an IPv6 address";

    const char *interface = text + 1 + number_length + 1;
    if (interface <= close &&
        (interface == close || interface + strspn(interface, HOST_ALPHABET) != close))
        return "an interface's name or number must follow the percent sign";
    memcpy(out->host, text + 1, length);
    return parse_port(close + 1, out);
}

static const char *parse_host(const char *text, struct rdzv_address *out)
{
    size_t length = strspn(text, HOST_ALPHABET);
    struct in_addr ignored;

    if (strstr(text, "://"))
        return "it takes no scheme";
    if (strchr(text, ':') != strrchr(text, ':'))
        return "an IPv6 address needs brackets";
    if (text[length] != ':' && text[length] != '\0')
        return "a host name holds only letters, digits, dots, hyphens and underscores";
    if (text[0] == ':')
        return "the host is missing, such as 127.0.0.1 for this machine";
    if (length == 0 || length >= sizeof(out->host))
        return "the host must have 1 to 255 characters";
    memcpy(out->host, text, length);
    /* Printed with its port, a host called "unix" would read back as a socket's path. */
    if (strcmp(out->host, "unix") == 0)
        return "the socket has no name";
    /* getaddrinfo() would take a lone port for an address, and a mistyped address for a name. */
    if (strspn(text, "0123456789.") == length && inet_pton(AF_INET, out->host, &ignored) != 1)
        return "the host is neither a name nor an IPv4 address";
    return parse_port(text + length, out);
}

enum rdzv_status rdzv_address_parse(const char *text, struct rdzv_address *out)
{
    const char *problem;

    *out = (struct rdzv_address){0};
    if (strncmp(text, RDZV_UNIX_PREFIX, strlen(RDZV_UNIX_PREFIX)) == 0)
        problem = parse_unix(text + strlen(RDZV_UNIX_PREFIX), out);
    else if (text[0] == '[')
        problem = parse_ipv6(text, out);
    else
        problem = parse_host(text, out);
    if (!problem)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "bad address \"%s\": %s; write HOST[:PORT], [IPv6]:PORT or unix:PATH",
                     RDZV_ESCAPED(rdzv_str(text)), problem);
}

bool rdzv_address_names_port(const char *text)
{
    const char *bracket = strchr(text, ']');

    return strchr(bracket ? bracket : text, ':') != NULL;
}

char *rdzv_address_format(char out[RDZV_ADDRESS_TEXT_MAX], const struct rdzv_address *address)
{
    if (address->is_unix)
        snprintf(out, RDZV_ADDRESS_TEXT_MAX, RDZV_UNIX_PREFIX "%s", address->host);
    else if (strchr(address->host, ':'))
        snprintf(out, RDZV_ADDRESS_TEXT_MAX, "[%s]:%u", address->host, address->port);
    else
        snprintf(out, RDZV_ADDRESS_TEXT_MAX, "%s:%u", address->host, address->port);
    return out;
}

static void resolve_unix(const char *path, struct rdzv_sockaddr *out)
{
    size_t length = strlen(path);
    bool abstract = path[0] == '@';

    *out = (struct rdzv_sockaddr){.local.sun_family = AF_UNIX};
    memcpy(out->local.sun_path, path, length);
    if (abstract)
        out->local.sun_path[0] = '\0';
    /* Every byte of an abstract name counts, so it has no terminator. */
    out->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + !abstract);
}

enum rdzv_status rdzv_address_resolve(const struct rdzv_address *address,
                                      struct rdzv_sockaddr out[RDZV_RESOLVED_MAX], size_t *count)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char port[8];

    if (address->is_unix) {
        resolve_unix(address->host, out);
        *count = 1;
        return RDZV_OK;
    }

    snprintf(port, sizeof(port), "%u", address->port);
    int error = getaddrinfo(address->host, port, &hints, &found);
    if (error)
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "look up the host \"%s\": %s",
                         RDZV_ESCAPED(rdzv_str(address->host)), gai_strerror(error));
    *count = 0;
    for (struct addrinfo *each = found; each && *count < RDZV_RESOLVED_MAX; each = each->ai_next) {
        out[*count] = (struct rdzv_sockaddr){.size = each->ai_addrlen};
        memcpy(&out[(*count)++].v6, each->ai_addr, each->ai_addrlen);
    }
    freeaddrinfo(found);
    return RDZV_OK;
}

void rdzv_address_from_sockaddr(const struct rdzv_sockaddr *sockaddr, struct rdzv_address *out)
{
    *out = (struct rdzv_address){.is_unix = sockaddr->any.sa_family == AF_UNIX};
    if (!out->is_unix) {
        if (getnameinfo(&sockaddr->any, sockaddr->size, out->host, sizeof(out->host), NULL, 0,
                        NI_NUMERICHOST) != 0)
            snprintf(out->host, sizeof(out->host), "unknown");
        out->port = rdzv_sockaddr_port(sockaddr);
    } else if (sockaddr->size > offsetof(struct sockaddr_un, sun_path)) {
        size_t length = sockaddr->size - offsetof(struct sockaddr_un, sun_path);

        memcpy(out->host, sockaddr->local.sun_path, MIN(length, sizeof(sockaddr->local.sun_path)));
        if (out->host[0] == '\0')
            out->host[0] = '@';
    }
}

/* Connecting a UDP socket makes the kernel choose a route, and sends nothing. */
bool rdzv_address_source(const struct rdzv_sockaddr *destination, struct rdzv_sockaddr *out)
{
    int fd = socket(destination->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    *out = (struct rdzv_sockaddr){.size = sizeof(out->v6)};

    bool found = connect(fd, &destination->any, destination->size) == 0 &&
                 getsockname(fd, &out->any, &out->size) == 0;
    close(fd);
    return found;
}

bool rdzv_sockaddr_can_bind(const struct rdzv_sockaddr *sockaddr)
{
    struct rdzv_sockaddr any_port = *sockaddr;
    int fd = socket(any_port.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    rdzv_sockaddr_set_port(&any_port, 0);

    bool can_bind = bind(fd, &any_port.any, any_port.size) == 0;
    close(fd);
    return can_bind;
}

bool rdzv_sockaddr_is_wildcard(const struct rdzv_sockaddr *sockaddr)
{
    return sockaddr->any.sa_family == AF_INET ? sockaddr->v4.sin_addr.s_addr == htonl(INADDR_ANY)
                                              : IN6_IS_ADDR_UNSPECIFIED(&sockaddr->v6.sin6_addr);
}

uint16_t rdzv_sockaddr_port(const struct rdzv_sockaddr *sockaddr)
{
    return ntohs(sockaddr->any.sa_family == AF_INET ? sockaddr->v4.sin_port
                                                    : sockaddr->v6.sin6_port);
}

void rdzv_sockaddr_set_port(struct rdzv_sockaddr *sockaddr, uint16_t port)
{
    if (sockaddr->any.sa_family == AF_INET)
        sockaddr->v4.sin_port = htons(port);
    else
        sockaddr->v6.sin6_port = htons(port);
}

bool rdzv_sockaddr_equal(const struct rdzv_sockaddr *a, const struct rdzv_sockaddr *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    if (a->any.sa_family == AF_INET)
        return a->v4.sin_port == b->v4.sin_port && a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
    return a->any.sa_family == AF_INET6 && a->v6.sin6_port == b->v6.sin6_port &&
           IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

char *rdzv_sockaddr_format(char out[RDZV_ADDRESS_TEXT_MAX], const struct rdzv_sockaddr *sockaddr)
{
    struct rdzv_address address;

    rdzv_address_from_sockaddr(sockaddr, &address);
    return rdzv_address_format(out, &address);
}
