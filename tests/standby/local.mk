# SPDX-License-Identifier: MIT

# These tests need root and GlusterFS, so they are not among TESTS: ".ci/run standby" runs them.
check_PROGRAMS += tests/standby/barriers
tests_standby_barriers_SOURCES = tests/standby/barriers.c
tests_standby_barriers_LDADD = client/librdzv.la

EXTRA_DIST += \
	tests/standby/cluster \
	tests/standby/linearizability.py \
	tests/standby/pair.py \
	tests/standby/run.py \
	tests/standby/test_linearizability.py \
	tests/standby/test_takeovers.py \
	tests/standby/workload.py
