# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/sim/test_sim
TESTS += tests/sim/test_sim
tests_sim_test_sim_SOURCES = \
	tests/sim/against_model.c \
	tests/sim/against_restart.c \
	tests/sim/bad_ranks.c \
	tests/sim/children.c \
	tests/sim/dark_nodes.c \
	tests/sim/elastic.c \
	tests/sim/elastic_churn.c \
	tests/sim/failures.c \
	tests/sim/groups.c \
	tests/sim/history.c \
	tests/sim/jobs.c \
	tests/sim/journal.c \
	tests/sim/launches.c \
	tests/sim/lifetimes.c \
	tests/sim/long_lists.c \
	tests/sim/loss.c \
	tests/sim/main.c \
	tests/sim/many_groups.c \
	tests/sim/model.c tests/sim/model.h \
	tests/sim/peer.c \
	tests/sim/reports.c \
	tests/sim/sim.c tests/sim/sim.h \
	tests/sim/structures.c
tests_sim_test_sim_LDADD = tests/lib/libsuite.la daemon/libjournal.la $(DAEMON_LIBS) $(OPENSSL_LIBS)
