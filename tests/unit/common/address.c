/* SPDX-License-Identifier: MIT */
/* Addresses. Only numbers are resolved here, so no name server is asked. */
#include "common/address.h"

#include "common/peer.h"
#include "tests/lib/files.h"
#include "tests/unit/common/cases.h"

static struct rdzv_address parsed(const char *text)
{
    struct rdzv_address address;

    ck_assert_msg(rdzv_address_parse(text, &address) == RDZV_OK, "%s", rdzv_errmsg());
    return address;
}

static void assert_refused(const char *text, const char *reason)
{
    struct rdzv_address address;

    ck_assert_msg(rdzv_address_parse(text, &address) == RDZV_ERR_INVALID, "accepted %s", text);
    assert_contains(rdzv_errmsg(), reason);
}

static const char *letters(size_t count)
{
    char text[512] = {0};

    return formatted("%s", (char *)memset(text, 'a', count));
}

START_TEST(every_form_is_read_and_written_back)
{
    static const char *const forms[][2] = {
        {"head-node", "head-node:29300"},
        {"node_7.example.org:1", "node_7.example.org:1"},
        {"10.0.0.1:65535", "10.0.0.1:65535"},
        {"0.0.0.0:0", "0.0.0.0:0"},
        {"7seas", "7seas:29300"},
        {"[::1]", "[::1]:29300"},
        {"[::ffff:1.2.3.4]:80", "[::ffff:1.2.3.4]:80"},
        {"[fe80::1%eth0]:9", "[fe80::1%eth0]:9"},
        {"unix:/run/a b:c", "unix:/run/a b:c"},
        {"unix:@name", "unix:@name"},
    };
    char text[RDZV_ADDRESS_TEXT_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        struct rdzv_address address = parsed(forms[i][0]);

        ck_assert_str_eq(rdzv_address_format(text, &address), forms[i][1]);
    }
}
END_TEST

START_TEST(a_malformed_address_is_refused_with_the_reason)
{
    static const char *const mistakes[][2] = {
        {"", "1 to 255"},
        {":80", "the host is missing"},
        {"host:", "port"},
        {"host:65536", "port"},
        {"host:-1", "port"},
        {"host:+80", "port"},
        {"host:http", "port"},
        {"host:80 ", "port"},
        {"29300", "neither a name nor"},
        {"10.0.0.256", "neither a name nor"},
        {"10.1", "neither a name nor"},
        {"::1", "needs brackets"},
        {"[::1", "closing bracket"},
        {"[]:80", "IPv6"},
        {"[host]:80", "IPv6"},
        {"[::1]80", "port"},
        {"[fe80::1%]:80", "interface"},
        {"[fe80::1%a\nb]:80", "interface"},
        {"tcp://host:80", "scheme"},
        {"/run/rdzv.sock", "unix:PATH"},
        {"a\nb", "\"a\\x0ab\""},
        {"unix", "no name"},
        {"unix:", "no name"},
        {"unix:@", "no name"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++)
        assert_refused(mistakes[i][0], mistakes[i][1]);
}
END_TEST

START_TEST(the_longest_names_fit_and_longer_ones_are_refused)
{
    const char *longest = formatted("%s:65535", letters(255));
    struct rdzv_address address = parsed(longest);
    char text[RDZV_ADDRESS_TEXT_MAX];

    ck_assert_str_eq(rdzv_address_format(text, &address), longest);
    ck_assert(parsed(formatted("unix:%s", letters(107))).is_unix);
    assert_refused(letters(256), "1 to 255");
    assert_refused(formatted("unix:%s", letters(108)), "107 bytes");
    assert_refused(formatted("[%s]", letters(300)), "IPv6");
    assert_refused(formatted("[fe80::1%%%s]", letters(300)), "bad address");
}
END_TEST

START_TEST(socket_addresses_lead_back_to_the_same_text)
{
    const char *const texts[] = {"127.0.0.1:258", "[::1]:258", "unix:/a/b", "unix:@name",
                                 formatted("unix:%s", letters(107))};
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    char text[RDZV_ADDRESS_TEXT_MAX];
    size_t count;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct rdzv_address address = parsed(texts[i]);

        ck_assert_int_eq(rdzv_address_resolve(&address, resolved, &count), RDZV_OK);
        ck_assert_uint_eq(count, 1);
        rdzv_address_from_sockaddr(&resolved[0], &address);
        ck_assert_str_eq(rdzv_address_format(text, &address), texts[i]);
    }
}
END_TEST

START_TEST(an_abstract_name_has_no_terminator)
{
    struct rdzv_address address = parsed("unix:@ab");
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count;

    ck_assert_int_eq(rdzv_address_resolve(&address, resolved, &count), RDZV_OK);
    ck_assert_uint_eq(resolved[0].size, offsetof(struct sockaddr_un, sun_path) + 3);
    ck_assert_mem_eq(resolved[0].local.sun_path, "\0ab", 3);
}
END_TEST

static bool is_loopback(const char *text)
{
    struct rdzv_address address = parsed(text);
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count;

    ck_assert_int_eq(rdzv_address_resolve(&address, resolved, &count), RDZV_OK);
    return rdzv_is_loopback(&resolved[0]);
}

START_TEST(loopback_is_known_in_both_families_and_when_mapped)
{
    ck_assert(is_loopback("127.8.9.10"));
    ck_assert(is_loopback("[::1]"));
    ck_assert(is_loopback("[::ffff:127.0.0.1]"));
    ck_assert(!is_loopback("192.0.2.127"));
    ck_assert(!is_loopback("[::ffff:192.0.2.1]"));
    ck_assert(!is_loopback("[::127.0.0.1]"));
}
END_TEST

void add_address_tests(TCase *tcase)
{
    tcase_add_test(tcase, every_form_is_read_and_written_back);
    tcase_add_test(tcase, a_malformed_address_is_refused_with_the_reason);
    tcase_add_test(tcase, the_longest_names_fit_and_longer_ones_are_refused);
    tcase_add_test(tcase, socket_addresses_lead_back_to_the_same_text);
    tcase_add_test(tcase, an_abstract_name_has_no_terminator);
    tcase_add_test(tcase, loopback_is_known_in_both_families_and_when_mapped);
}
