# SPDX-License-Identifier: MIT

# The cases that run on host memory and on CUDA alike. Each program adds its kind of memory.
check_LTLIBRARIES += tests/gpu/cases/libcases.la
tests_gpu_cases_libcases_la_SOURCES = \
	tests/gpu/cases/bad_input.c \
	tests/gpu/cases/batch.c tests/gpu/cases/batch.h \
	tests/gpu/cases/cases.h \
	tests/gpu/cases/cue.c tests/gpu/cases/cue.h \
	tests/gpu/cases/failures.c \
	tests/gpu/cases/hosts.c tests/gpu/cases/hosts.h \
	tests/gpu/cases/job.c tests/gpu/cases/job.h \
	tests/gpu/cases/memory.h \
	tests/gpu/cases/numbers.c tests/gpu/cases/numbers.h \
	tests/gpu/cases/results.c \
	tests/gpu/cases/trial.c tests/gpu/cases/trial.h

collective_cases_libs = tests/gpu/cases/libcases.la tests/lib/libsuite.la \
	collectives/librdzv-coll.la client/librdzv.la -lm
