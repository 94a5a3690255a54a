# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/cli/test_since
TESTS += tests/unit/cli/test_since
tests_unit_cli_test_since_SOURCES = tests/unit/cli/since.c tools/store-cli/since.c
tests_unit_cli_test_since_LDADD = tests/lib/libsuite.la common/libcommon.la common/liberror.la
