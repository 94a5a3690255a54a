# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/stacks/test_stacks
TESTS += tests/unit/stacks/test_stacks
tests_unit_stacks_test_stacks_SOURCES = \
	tests/unit/stacks/cases.h tests/unit/stacks/grouping.c tests/unit/stacks/main.c \
	tests/unit/stacks/process.c tests/unit/stacks/python.c
tests_unit_stacks_test_stacks_LDADD = tests/lib/libsuite.la diagnosis/libdiagnosis.la \
	inspect/libinspect.la common/libcommon.la common/liberror.la $(JANSSON_LIBS)
EXTRA_DIST += tests/unit/stacks/target.py
