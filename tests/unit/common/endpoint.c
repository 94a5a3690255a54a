/* SPDX-License-Identifier: MIT */
/* Lists of addresses. */
#include "common/endpoint.h"

#include "tests/lib/files.h"
#include "tests/unit/common/cases.h"

START_TEST(a_list_is_read_as_people_type_it)
{
    static const struct {
        const char *text, *normal;
        size_t count;
    } lists[] = {
        {"a", "a:29300", 1},
        {"a,b:7", "a:29300,b:7", 2},
        {" a ,\tb ", "a:29300,b:29300", 2},
        {"a,a:29300,a:1", "a:29300,a:1", 2},
        {"[::1],[::2]:7,c,d,c", "[::1]:29300,[::2]:7,c:29300,d:29300", 4},
        {"unix:/a, unix:@b", "unix:/a,unix:@b", 2},
        {"unix:/run/a,b/c:d ", "unix:/run/a,b/c:d ", 1},
        {"unix:/a,b,unix:/c,", "unix:/a,b,unix:/c,", 2},
    };
    struct rdzv_endpoint endpoint;
    char text[RDZV_ENDPOINT_TEXT_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        ck_assert_msg(rdzv_endpoint_parse(lists[i].text, &endpoint) == RDZV_OK, "%s",
                      rdzv_errmsg());
        ck_assert_uint_eq(endpoint.count, lists[i].count);
        ck_assert_str_eq(rdzv_endpoint_format(text, &endpoint), lists[i].normal);
    }
}
END_TEST

START_TEST(a_bad_list_is_refused_with_the_reason)
{
    const char *const mistakes[][2] = {
        {"a,", "one is empty"},
        {",a", "one is empty"},
        {"a, ,b", "one is empty"},
        {"a,b:x", "bad address \"b:x\": the port"},
        {"a b", "only letters"},
        {"a,b,c,d,e", "at most 4"},
        {"a,unix:/b", "mixes TCP and Unix sockets"},
        {"unix:/a,b:7", "mixes TCP and Unix sockets"},
        {formatted("a,b%09000d", 0), "too long"},
        {formatted("a,b:%09000d7", 0), "too long"},
    };
    struct rdzv_endpoint endpoint;

    for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
        ck_assert_int_eq(rdzv_endpoint_parse(mistakes[i][0], &endpoint), RDZV_ERR_INVALID);
        assert_contains(rdzv_errmsg(), mistakes[i][1]);
    }
}
END_TEST

START_TEST(the_longest_list_fits_its_text)
{
    const char *host = formatted("%0254d", 0);
    const char *longest =
        formatted("a%s:65535,b%s:65535,c%s:65535,d%s:65535", host, host, host, host);
    struct rdzv_endpoint endpoint;
    char text[RDZV_ENDPOINT_TEXT_MAX];

    ck_assert_int_eq(rdzv_endpoint_parse(longest, &endpoint), RDZV_OK);
    ck_assert_str_eq(rdzv_endpoint_format(text, &endpoint), longest);
}
END_TEST

void add_endpoint_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_list_is_read_as_people_type_it);
    tcase_add_test(tcase, a_bad_list_is_refused_with_the_reason);
    tcase_add_test(tcase, the_longest_list_fits_its_text);
}
