# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_durability
TESTS += tests/integration/test_durability
tests_integration_test_durability_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/client/proxy.c \
	tests/integration/client/raw.c \
	tests/integration/client/tally.c \
	tests/integration/durability/children.c \
	tests/integration/durability/churn.c \
	tests/integration/durability/crashes.c \
	tests/integration/durability/disk.c \
	tests/integration/durability/formats.c \
	tests/integration/durability/history.c \
	tests/integration/durability/host.c tests/integration/durability/host.h \
	tests/integration/durability/launches.c \
	tests/integration/durability/main.c \
	tests/integration/durability/power.c \
	tests/integration/durability/replay.c \
	tests/integration/durability/restarts.c \
	tests/integration/durability/space.c \
	tests/integration/durability/syncs.c \
	tests/integration/durability/upgrades.c \
	tests/integration/durability/volume.c tests/integration/durability/volume.h \
	tests/integration/torch/wire.c
tests_integration_test_durability_LDADD = tests/lib/libsuite.la client/libclient.la \
	daemon/libjournal.la $(DAEMON_LIBS)
EXTRA_tests_integration_test_durability_DEPENDENCIES = tests/integration/faulty_disk.la

# -rpath makes libtool build a shared library; a check_ library is still never installed.
check_LTLIBRARIES += tests/integration/faulty_disk.la
tests_integration_faulty_disk_la_SOURCES = tests/integration/durability/faulty_disk.c
tests_integration_faulty_disk_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default
tests_integration_faulty_disk_la_LIBADD = -ldl
tests_integration_faulty_disk_la_LDFLAGS = -rpath /nowhere -module -avoid-version

EXTRA_DIST += tests/integration/durability/format-1 tests/integration/durability/format-2
