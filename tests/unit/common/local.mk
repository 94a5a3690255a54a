# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/test_common
TESTS += tests/unit/test_common
tests_unit_test_common_SOURCES = \
	tests/unit/common/address.c \
	tests/unit/common/cases.h \
	tests/unit/common/endpoint.c \
	tests/unit/common/main.c \
	tests/unit/common/memory.c \
	tests/unit/common/suite.c \
	tests/unit/common/system.c \
	tests/unit/common/text.c \
	tests/unit/common/units.c \
	tests/unit/common/wire.c
tests_unit_test_common_LDADD = tests/lib/libsuite.la common/libcommon.la common/liberror.la
