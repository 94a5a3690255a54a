# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_standby
TESTS += tests/integration/test_standby
tests_integration_test_standby_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/client/proxy.c \
	tests/integration/client/raw.c \
	tests/integration/client/tally.c \
	tests/integration/durability/host.c \
	tests/integration/durability/volume.c \
	tests/integration/standby/failover.c \
	tests/integration/standby/fencing.c \
	tests/integration/standby/main.c \
	tests/integration/standby/pair.c tests/integration/standby/pair.h \
	tests/integration/standby/starts.c \
	tests/integration/standby/takeovers.c \
	tests/integration/torch/wire.c
tests_integration_test_standby_LDADD = tests/lib/libsuite.la client/libclient.la \
	daemon/libjournal.la $(DAEMON_LIBS)
EXTRA_tests_integration_test_standby_DEPENDENCIES = tests/integration/faulty_disk.la
