# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/faulty-perf
tests_integration_faulty_perf_SOURCES = $(tools_rdzv_perf_rdzv_perf_SOURCES) \
	tests/integration/perf/faults.c
tests_integration_faulty_perf_LDADD = $(tools_rdzv_perf_rdzv_perf_LDADD)
tests_integration_faulty_perf_LDFLAGS = -no-install \
	-Wl,--wrap=rdzv_window_alloc,--wrap=rdzv_barrier,--wrap=rdzv_all_to_all

check_PROGRAMS += tests/integration/test_perf
TESTS += tests/integration/test_perf
tests_integration_test_perf_SOURCES = tests/integration/perf/test_perf.c
tests_integration_test_perf_LDADD = tests/lib/libsuite.la $(JANSSON_LIBS) -lm
