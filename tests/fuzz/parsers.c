/* SPDX-License-Identifier: MIT */
/* The target "parsers": the input as a configuration file, as an address, and as a range. */
#include <stdlib.h>

#include "common/address.h"
#include "common/cidr.h"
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

static void parse_address(const char *text)
{
    char formatted[RDZV_ADDRESS_TEXT_MAX];
    struct rdzv_address first;
    struct rdzv_address again;

    if (rdzv_address_parse(text, &first) != RDZV_OK) {
        require_printable_error();
        return;
    }
    require(rdzv_address_parse(rdzv_address_format(formatted, &first), &again) == RDZV_OK);
    require(again.is_unix == first.is_unix && again.port == first.port &&
            strcmp(again.host, first.host) == 0);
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
    parse_address(text);
    parse_range(text);
    free(text);
}
