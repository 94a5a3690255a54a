# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/output/test_output
TESTS += tests/unit/output/test_output
tests_unit_output_test_output_SOURCES = \
	tests/unit/output/cases.h tests/unit/output/last_lines.c tests/unit/output/main.c \
	tests/unit/output/printer.c tests/unit/output/tail.c \
	$(rdzv_run_output_sources) tools/rdzv-run/report.c
tests_unit_output_test_output_LDADD = tests/lib/libsuite.la common/libstderr.la \
	common/libcommon.la common/liberror.la $(JANSSON_LIBS)
