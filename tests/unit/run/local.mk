# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/unit/run/test_placement
TESTS += tests/unit/run/test_placement
tests_unit_run_test_placement_SOURCES = tests/unit/run/placement.c tools/rdzv-run/placement.c
tests_unit_run_test_placement_LDADD = tests/lib/libsuite.la common/libcommon.la \
	common/liberror.la $(HWLOC_LIBS)
