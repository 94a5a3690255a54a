# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_security
TESTS += tests/integration/test_security
tests_integration_test_security_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/client/proxy.c \
	tests/integration/client/raw.c \
	tests/integration/security/children.c \
	tests/integration/security/closed_streams.c \
	tests/integration/security/flood.c \
	tests/integration/security/handing_on.c \
	tests/integration/security/handshake.c \
	tests/integration/security/keyless.c \
	tests/integration/security/keys.c \
	tests/integration/security/limits.c \
	tests/integration/security/neighbours.c \
	tests/integration/security/site.c tests/integration/security/site.h \
	tests/integration/security/slurm.c \
	tests/integration/security/stream.c \
	tests/integration/security/text.c \
	tests/integration/security/tokens.c \
	tests/integration/security/users.c
tests_integration_test_security_LDADD = tests/lib/libsuite.la client/libclient.la $(DAEMON_LIBS)
