# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/coll/test_coll
TESTS += tests/unit/coll/test_coll
tests_unit_coll_test_coll_SOURCES = \
	tests/unit/coll/cases.h \
	tests/unit/coll/fd_passing.c \
	tests/unit/coll/kernels.c \
	tests/unit/coll/main.c \
	tests/unit/coll/staging.c \
	tests/unit/coll/windows.c
tests_unit_coll_test_coll_LDADD = collectives/libparts.la tests/gpu/cases/libcases.la \
	tests/lib/libsuite.la common/libcommon.la common/liberror.la -lm
