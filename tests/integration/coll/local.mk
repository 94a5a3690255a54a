# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/coll/test_host
TESTS += tests/integration/coll/test_host
tests_integration_coll_test_host_SOURCES = \
	tests/integration/coll/blame.c \
	tests/integration/coll/connections.c \
	tests/integration/coll/deadlines.c \
	tests/integration/coll/fabric.c \
	tests/integration/coll/hangs.c \
	tests/integration/coll/host.h \
	tests/integration/coll/main.c \
	tests/integration/coll/memory.c \
	tests/integration/coll/messages.c \
	tests/integration/coll/networks.c \
	tests/integration/coll/node.c \
	tests/integration/coll/providers.c \
	tests/integration/coll/resets.c \
	tests/integration/coll/shared_memory.c
tests_integration_coll_test_host_LDADD = $(collective_cases_libs)
AM_TESTS_ENVIRONMENT += export RDZV_TEST_NCCL_PREFIX='$(NCCL_PREFIX)';

if HAVE_LIBFABRIC
# -rpath makes libtool build a shared library; a check_ library is still never installed.
check_LTLIBRARIES += tests/integration/coll/strict/libfabric.la
tests_integration_coll_strict_libfabric_la_SOURCES = tests/integration/coll/strict/provider.c
tests_integration_coll_strict_libfabric_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default
tests_integration_coll_strict_libfabric_la_LIBADD = -ldl
tests_integration_coll_strict_libfabric_la_LDFLAGS = -rpath /nowhere -version-info 1
endif
