# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_service
TESTS += tests/integration/test_service
tests_integration_test_service_SOURCES = \
	tests/integration/service/addresses.c \
	tests/integration/service/completion.c \
	tests/integration/service/config_file.c \
	tests/integration/service/fixture.c tests/integration/service/fixture.h \
	tests/integration/service/metrics.c \
	tests/integration/service/reload.c \
	tests/integration/service/round_trip.c \
	tests/integration/service/stalled_log.c \
	tests/integration/service/systemd.c
tests_integration_test_service_LDADD = tests/lib/libsuite.la client/libclient.la \
	daemon/libmain.la $(DAEMON_LIBS) -lutil
