/* SPDX-License-Identifier: MIT */
/* Parses and matches ranges of addresses. */
#include "common/cidr.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

static void map_ipv4(uint8_t out[16], const void *ipv4)
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    memcpy(out, prefix, sizeof(prefix));
    memcpy(out + sizeof(prefix), ipv4, 4);
}

void cidr_address_of(const struct rdzv_sockaddr *address, uint8_t out[16])
{
    if (address->any.sa_family == AF_INET)
        map_ipv4(out, &address->v4.sin_addr);
    else
        memcpy(out, &address->v6.sin6_addr, 16);
}

enum rdzv_status cidr_parse(const char *text, struct cidr *out)
{
    char number[INET6_ADDRSTRLEN];
    size_t length = strcspn(text, "/");
    struct in_addr ipv4;

    snprintf(number, sizeof(number), "%.*s", (int)MIN(length, sizeof(number) - 1), text);

    bool is_ipv4 = inet_pton(AF_INET, number, &ipv4) == 1;
    int64_t width = is_ipv4 ? 32 : 128;
    int64_t bits = width;
    if (length >= sizeof(number) || (!is_ipv4 && inet_pton(AF_INET6, number, out->address) != 1) ||
        (text[length] && rdzv_parse_int(text + length + 1, 0, width, &bits) != RDZV_OK))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "bad range of addresses \"%s\": write it like 10.0.0.0/8 or fd00::/64",
                         RDZV_ESCAPED(rdzv_str(text)));
    if (is_ipv4)
        map_ipv4(out->address, &ipv4);
    out->bits = (uint8_t)(128 - width + bits);
    return RDZV_OK;
}

bool cidr_contains(const struct cidr *range, const uint8_t address[16])
{
    size_t whole = range->bits / 8;
    unsigned rest = range->bits % 8;

    return memcmp(range->address, address, whole) == 0 &&
           (rest == 0 || (range->address[whole] ^ address[whole]) >> (8 - rest) == 0);
}

bool cidr_any_contains(struct rdzv_bytes ranges, const struct rdzv_sockaddr *address)
{
    uint8_t bytes[16];

    cidr_address_of(address, bytes);
    for (size_t i = 0; i < ranges.size / sizeof(struct cidr); i++) {
        if (cidr_contains((const struct cidr *)ranges.data + i, bytes))
            return true;
    }
    return false;
}
