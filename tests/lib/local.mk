# SPDX-License-Identifier: MIT

check_LTLIBRARIES += tests/lib/libsuite.la
tests_lib_libsuite_la_SOURCES = \
	tests/lib/daemon.c tests/lib/daemon.h \
	tests/lib/files.c tests/lib/files.h \
	tests/lib/process.c tests/lib/process.h \
	tests/lib/random.c tests/lib/random.h \
	tests/lib/ranks.c tests/lib/ranks.h \
	tests/lib/relay.c tests/lib/relay.h \
	tests/lib/sanitizer.h \
	tests/lib/status.h \
	tests/lib/suite.c tests/lib/suite.h \
	tests/lib/syscalls.c tests/lib/syscalls.h
tests_lib_libsuite_la_LIBADD = $(CHECK_LIBS)
EXTRA_DIST += tests/lib/runner.py
