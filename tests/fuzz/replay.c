/* SPDX-License-Identifier: MIT */
/* Runs the corpus through the targets, with any compiler. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"
#include "tests/lib/files.h"
#include "tests/lib/suite.h"

START_TEST(the_corpus_has_no_finding)
{
    const struct target *target = &targets[_i];
    glob_t found;

    ck_assert_int_eq(
        glob(source_path(formatted("tests/fuzz/corpus/%s/*", target->name)), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size;
        char *input = read_file(found.gl_pathv[i], &size);

        fprintf(stderr, "%s\n", found.gl_pathv[i]); /* A finding aborts, so name the file first. */
        target->run(rdzv_mem(input, size));
        free(input);
    }
    globfree(&found);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("fuzz corpus");

    tcase_add_loop_test(suite_add_case(suite, "corpus"), the_corpus_has_no_finding, 0,
                        TARGET_COUNT);
    return suite_run(suite);
}
