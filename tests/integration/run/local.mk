# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_run
TESTS += tests/integration/test_run
tests_integration_test_run_SOURCES = \
	tests/integration/run/console.c \
	tests/integration/run/devices.c \
	tests/integration/run/failures.c \
	tests/integration/run/finding.c \
	tests/integration/run/jobs.c \
	tests/integration/run/launch.c tests/integration/run/launch.h \
	tests/integration/run/logs.c \
	tests/integration/run/main.c \
	tests/integration/run/output.c \
	tests/integration/run/parsing.c \
	tests/integration/run/rank.c tests/integration/run/rank.h \
	tests/integration/run/relay.c \
	tests/integration/run/restarts.c \
	tests/integration/run/starting.c \
	tests/integration/run/stopping.c \
	tests/integration/run/usage.c \
	$(rdzv_run_parser_sources) tools/rdzv-run/report.c
tests_integration_test_run_LDADD = tests/lib/libsuite.la client/libclient.la common/libstderr.la \
	common/libcommon.la common/liberror.la $(JANSSON_LIBS)

# A program of their own, because they mostly wait, and programs run side by side.
check_PROGRAMS += tests/integration/test_run_nodes
TESTS += tests/integration/test_run_nodes
tests_integration_test_run_nodes_SOURCES = \
	tests/integration/run/cluster.c tests/integration/run/cluster.h \
	tests/integration/run/hangs.c \
	tests/integration/run/hosts.c \
	tests/integration/run/launch.c tests/integration/run/launch.h \
	tests/integration/run/nodes.c \
	tests/integration/run/rank.c tests/integration/run/rank.h \
	tests/integration/run/serving.c
tests_integration_test_run_nodes_LDADD = $(tests_integration_test_run_LDADD)

check_PROGRAMS += tests/integration/test_run_elastic
TESTS += tests/integration/test_run_elastic
tests_integration_test_run_elastic_SOURCES = \
	tests/integration/run/elastic.c \
	tests/integration/run/launch.c tests/integration/run/launch.h \
	tests/integration/run/probing.c
tests_integration_test_run_elastic_LDADD = $(tests_integration_test_run_LDADD)
