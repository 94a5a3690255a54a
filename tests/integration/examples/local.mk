# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_examples
TESTS += tests/integration/test_examples
tests_integration_test_examples_SOURCES = tests/integration/examples/test_examples.c
tests_integration_test_examples_LDADD = tests/lib/libsuite.la
