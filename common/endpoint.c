/* SPDX-License-Identifier: MIT */
/* Splits an endpoint at its commas, except those that are part of a socket's path. */
#include "common/endpoint.h"

#include <stdio.h>

#include "common/error.h"
#include "common/text.h"

#define BLANKS " \t"

static bool names_socket(const char *text)
{
    return rdzv_starts_with(rdzv_str(text + strspn(text, BLANKS)), rdzv_str(RDZV_UNIX_PREFIX));
}

/* In a socket's path, a comma ends the address only if a colon follows it, as in ",unix:". */
static const char *find_end(const char *text)
{
    const char *end = strchrnul(text, ',');

    while (names_socket(text) && *end && end[1 + strcspn(end + 1, ",/:")] != ':')
        end = strchrnul(end + 1, ',');
    return end;
}

static enum rdzv_status refuse(const char *text, const char *problem)
{
    return rdzv_fail(RDZV_ERR_INVALID, "bad list of addresses \"%s\": %s",
                     RDZV_ESCAPED(rdzv_str(text)), problem);
}

static bool holds(const struct rdzv_endpoint *endpoint, const struct rdzv_address *address)
{
    for (size_t i = 0; i < endpoint->count; i++) {
        if (endpoint->addresses[i].port == address->port &&
            strcmp(endpoint->addresses[i].host, address->host) == 0)
            return true;
    }
    return false;
}

static enum rdzv_status add(const char *list, const char *text, uint16_t port,
                            struct rdzv_endpoint *out)
{
    struct rdzv_address address;
    enum rdzv_status status = rdzv_address_parse(text, &address);

    if (status != RDZV_OK)
        return status;
    if (!address.is_unix && !rdzv_address_names_port(text))
        address.port = port;
    /* A session is tied to one identity, which is a user on a socket, and a token over TCP. */
    if (out->count > 0 && address.is_unix != rdzv_endpoint_is_unix(out))
        return refuse(list, "it mixes TCP and Unix sockets; give each daemon's TCP address");
    if (holds(out, &address))
        return RDZV_OK;
    if (out->count == RDZV_ENDPOINT_ADDRESSES_MAX)
        return refuse(list, "it holds at most 4; give one for each head node");
    out->addresses[out->count++] = address;
    return RDZV_OK;
}

enum rdzv_status rdzv_endpoint_parse_with_port(const char *text, uint16_t port,
                                               struct rdzv_endpoint *out)
{
    *out = (struct rdzv_endpoint){0};
    if (*find_end(text) == '\0')
        return add(text, text, port, out);

    for (const char *next = text;;) {
        const char *start = next + strspn(next, BLANKS);
        const char *end = find_end(start);
        size_t length = (size_t)(end - start);
        char item[RDZV_ADDRESS_TEXT_MAX];

        while (length > 0 && strchr(BLANKS, start[length - 1]))
            length--;
        if (length == 0)
            return refuse(text, "one is empty; write HOST[:PORT],HOST[:PORT]");
        if (length >= sizeof(item))
            return refuse(text, "one is too long for an address");
        snprintf(item, sizeof(item), "%.*s", (int)length, start);

        enum rdzv_status status = add(text, item, port, out);
        if (status != RDZV_OK || *end == '\0')
            return status;
        next = end + 1;
    }
}

enum rdzv_status rdzv_endpoint_parse(const char *text, struct rdzv_endpoint *out)
{
    return rdzv_endpoint_parse_with_port(text, RDZV_DEFAULT_PORT, out);
}

char *rdzv_endpoint_format(char out[RDZV_ENDPOINT_TEXT_MAX], const struct rdzv_endpoint *endpoint)
{
    char *end = out;

    for (size_t i = 0; i < endpoint->count; i++) {
        if (i > 0)
            *end++ = ',';
        end += strlen(rdzv_address_format(end, &endpoint->addresses[i]));
    }
    return out;
}
