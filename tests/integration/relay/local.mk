# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/integration/test_relay
TESTS += tests/integration/test_relay
tests_integration_test_relay_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/client/proxy.c \
	tests/integration/client/raw.c \
	tests/integration/client/tally.c \
	tests/integration/durability/host.c \
	tests/integration/durability/volume.c \
	tests/integration/relay/bad_ranks.c \
	tests/integration/relay/bad_relays.c \
	tests/integration/relay/batching.c \
	tests/integration/relay/connecting.c \
	tests/integration/relay/control.c \
	tests/integration/relay/exactly_once.c \
	tests/integration/relay/loss.c \
	tests/integration/relay/main.c \
	tests/integration/relay/node.c tests/integration/relay/node.h \
	tests/integration/relay/outages.c \
	tests/integration/relay/peers.c \
	tests/integration/relay/runs.c \
	tests/integration/relay/traffic.c \
	tests/integration/torch/ranks.c \
	tests/integration/torch/wire.c
tests_integration_test_relay_LDADD = tests/lib/libsuite.la relay/librelay.la client/libclient.la \
	common/libcommon.la common/liberror.la
EXTRA_tests_integration_test_relay_DEPENDENCIES = tests/integration/faulty_disk.la
