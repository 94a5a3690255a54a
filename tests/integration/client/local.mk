# SPDX-License-Identifier: MIT

# On the shared libraries, so that a symbol which is not exported fails to link.
check_PROGRAMS += tests/integration/test_client
TESTS += tests/integration/test_client
tests_integration_test_client_SOURCES = \
	tests/integration/client/bad_client.c \
	tests/integration/client/bad_daemon.c \
	tests/integration/client/cli.h \
	tests/integration/client/cli_jobs.c \
	tests/integration/client/cli_store.c \
	tests/integration/client/connecting.c \
	tests/integration/client/fixture.c \
	tests/integration/client/fixture.h \
	tests/integration/client/groups.c \
	tests/integration/client/interrupts.c \
	tests/integration/client/launchers.c \
	tests/integration/client/loss.c \
	tests/integration/client/main.c \
	tests/integration/client/names.c \
	tests/integration/client/process.c \
	tests/integration/client/proxy.c \
	tests/integration/client/proxy.h \
	tests/integration/client/raw.c \
	tests/integration/client/raw.h \
	tests/integration/client/resuming.c \
	tests/integration/client/stalls.c \
	tests/integration/client/store.c \
	tests/integration/client/tally.c \
	tests/integration/client/tally.h \
	tests/integration/client/versions.c
tests_integration_test_client_LDADD = tests/lib/libsuite.la common/libcommon.la \
	client/librdzv.la daemon/librdzv-server.la $(JANSSON_LIBS)
tests_integration_test_client_LDFLAGS = -no-install

TESTS += tests/integration/client/test_headers.sh
EXTRA_DIST += tests/integration/client/test_headers.sh
