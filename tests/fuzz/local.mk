# SPDX-License-Identifier: MIT

check_LTLIBRARIES += tests/fuzz/libtargets.la
tests_fuzz_libtargets_la_SOURCES = \
	tests/fuzz/client.c \
	tests/fuzz/clock.c tests/fuzz/clock.h \
	tests/fuzz/compose.c tests/fuzz/compose.h \
	tests/fuzz/daemon.c \
	tests/fuzz/endpoint.c tests/fuzz/endpoint.h \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/journal.c \
	tests/fuzz/parsers.c \
	tests/fuzz/peer.c tests/fuzz/peer.h \
	tests/fuzz/relay.c \
	tests/fuzz/rig.c tests/fuzz/rig.h \
	tests/fuzz/sessions.c \
	tests/fuzz/streams.c \
	tests/fuzz/verdict.c
FUZZ_LIBS = tests/fuzz/libtargets.la relay/librelay.la client/libclient.la daemon/libmain.la \
	daemon/libjournal.la diagnosis/libdiagnosis.la $(DAEMON_LIBS)

check_PROGRAMS += tests/fuzz/test_corpus
TESTS += tests/fuzz/test_corpus
tests_fuzz_test_corpus_SOURCES = tests/fuzz/replay.c
tests_fuzz_test_corpus_LDADD = tests/lib/libsuite.la $(FUZZ_LIBS)

# It needs clang, so tests/fuzz/run makes it in a build of its own.
EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = tests/fuzz/libfuzzer.c
tests_fuzz_fuzzer_LDADD = $(FUZZ_LIBS)
tests_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer
EXTRA_DIST += tests/fuzz/corpus tests/fuzz/run

phony_targets += fuzz
fuzz:
	$(srcdir)/tests/fuzz/run $(FUZZ_TARGETS)
