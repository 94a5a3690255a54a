# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_durability
TESTS += tests/integration/test_durability
tests_integration_test_durability_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/client/proxy.c \
	tests/integration/client/raw.c \
	tests/integration/client/tally.c \
	tests/integration/durability/churn.c \
	tests/integration/durability/crashes.c \
	tests/integration/durability/disk.c \
	tests/integration/durability/formats.c \
	tests/integration/durability/host.c tests/integration/durability/host.h \
	tests/integration/durability/replay.c \
	tests/integration/durability/restarts.c \
	tests/integration/durability/upgrades.c \
	tests/integration/torch/wire.c
tests_integration_test_durability_LDADD = tests/lib/libsuite.la client/libclient.la \
	daemon/libstate.la $(DAEMON_LIBS)
EXTRA_DIST += tests/integration/durability/format-1
