/* SPDX-License-Identifier: MIT */
/* The target "parsers": the input as a configuration file, as an address, and as a range. */
#include <stdlib.h>

#include "common/cidr.h"
#include "common/endpoint.h"
#include "daemon/main/config_file.h"
#include "tests/fuzz/fuzz.h"

static void require_printable_error(void)
{
    require(rdzv_errmsg()[0] != '\0');
    for (const char *c = rdzv_errmsg(); *c; c++)
        require(*c >= ' ' && *c <= '~');
}

static void parse_file(struct rdzv_bytes text)
{
    struct overrides overrides = {0};
    struct settings settings;

    settings_init(&settings);
    if (config_file_parse("file", text, &overrides) == RDZV_OK)
        require(overrides_apply(&overrides, NULL, &settings) == RDZV_OK);
    else
        require_printable_error();
    settings_free(&settings);
    overrides_free(&overrides);
}

static void parse_endpoint(const char *text)
{
    char formatted[RDZV_ENDPOINT_TEXT_MAX];
    struct rdzv_endpoint first;
    struct rdzv_endpoint again;

    if (rdzv_endpoint_parse(text, &first) != RDZV_OK) {
        require_printable_error();
        return;
    }
    require(rdzv_endpoint_parse(rdzv_endpoint_format(formatted, &first), &again) == RDZV_OK);
    require(again.count == first.count);
    for (size_t i = 0; i < first.count; i++) {
        const struct rdzv_address *a = &first.addresses[i], *b = &again.addresses[i];

        require(a->is_unix == b->is_unix && a->port == b->port && strcmp(a->host, b->host) == 0);
    }
}

static void parse_range(const char *text)
{
    struct cidr range;

    if (cidr_parse(text, &range) == RDZV_OK)
        require(cidr_contains(&range, range.address));
    else
        require_printable_error();
}

void fuzz_parsers(struct rdzv_bytes input)
{
    char *text = strndup(input.data, input.size);

    require(text);
    parse_file(input);
    parse_endpoint(text);
    parse_range(text);
    free(text);
}
