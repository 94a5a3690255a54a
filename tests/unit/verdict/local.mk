# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/verdict/test_verdict
TESTS += tests/unit/verdict/test_verdict
tests_unit_verdict_test_verdict_SOURCES = \
	tests/unit/verdict/builder.c tests/unit/verdict/cases.h tests/unit/verdict/limits.c \
	tests/unit/verdict/main.c tests/unit/verdict/programs.c tests/unit/verdict/states.c \
	tests/unit/verdict/key_waits.c tests/unit/verdict/waits.c
tests_unit_verdict_test_verdict_LDADD = tests/lib/libsuite.la diagnosis/libdiagnosis.la \
	common/libcommon.la common/liberror.la $(JANSSON_LIBS)
