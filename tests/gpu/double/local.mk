# SPDX-License-Identifier: MIT

EXTRA_DIST += tests/gpu/double/README.md

if HAVE_CUDA
# -rpath makes libtool build a shared library; a check_ library is still never installed.
# nodelete, because the streams' threads outlive a dlclose().
double_ldflags = -rpath /nowhere -Wl,-z,nodelete
double_cflags = $(AM_CFLAGS) -fvisibility=default

check_LTLIBRARIES += tests/gpu/double/libcuda.la
tests_gpu_double_libcuda_la_SOURCES = \
	tests/gpu/double/cuda/context.c \
	tests/gpu/double/cuda/copy.c \
	tests/gpu/double/cuda/device.c \
	tests/gpu/double/cuda/driver.c tests/gpu/double/cuda/driver.h \
	tests/gpu/double/cuda/graph.c \
	tests/gpu/double/cuda/ipc.c \
	tests/gpu/double/cuda/kernel.c tests/gpu/double/cuda/kernel.h \
	tests/gpu/double/cuda/memop.c \
	tests/gpu/double/cuda/memory.c \
	tests/gpu/double/cuda/pointer.c \
	tests/gpu/double/cuda/queue.c \
	tests/gpu/double/cuda/region.c \
	tests/gpu/double/cuda/settings.c tests/gpu/double/cuda/settings.h \
	tests/gpu/double/cuda/shared.c tests/gpu/double/cuda/shared.h \
	tests/gpu/double/cuda/stream.c \
	tests/gpu/double/cuda/symbols.c \
	tests/gpu/double/cuda/virtual.c \
	tests/lib/random.c
tests_gpu_double_libcuda_la_CFLAGS = $(double_cflags)
tests_gpu_double_libcuda_la_LIBADD = common/libcommon.la common/liberror.la -ldl
tests_gpu_double_libcuda_la_LDFLAGS = $(double_ldflags) -version-info 1 \
	-export-symbols-regex '^(cu[A-Z]|double_)'

check_LTLIBRARIES += tests/gpu/double/libnccl.la
tests_gpu_double_libnccl_la_SOURCES = \
	tests/gpu/double/nccl/comm.c tests/gpu/double/nccl/comm.h \
	tests/gpu/double/nccl/enqueue.c \
	tests/gpu/double/nccl/init.c \
	tests/gpu/double/nccl/reduce.c \
	tests/gpu/double/nccl/transfer.c \
	tests/gpu/double/nccl/window.c \
	tests/lib/random.c
tests_gpu_double_libnccl_la_CFLAGS = $(double_cflags)
tests_gpu_double_libnccl_la_LIBADD = tests/gpu/double/libcuda.la -lm
tests_gpu_double_libnccl_la_LDFLAGS = $(double_ldflags) -version-info 2 \
	-export-symbols-regex '^nccl[A-Z]'

check_PROGRAMS += tests/gpu/double/suite/test_double
TESTS += tests/gpu/double/suite/test_double
tests_gpu_double_suite_test_double_SOURCES = \
	tests/gpu/double/suite/fixture.c tests/gpu/double/suite/fixture.h \
	tests/gpu/double/suite/test_driver.c \
	tests/gpu/double/suite/test_memory.c \
	tests/gpu/double/suite/test_nccl.c \
	tests/gpu/double/suite/test_stream.c
tests_gpu_double_suite_test_double_LDADD = tests/lib/libsuite.la tests/gpu/double/libnccl.la \
	tests/gpu/double/libcuda.la -ldl
endif
