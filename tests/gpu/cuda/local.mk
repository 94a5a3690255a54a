# SPDX-License-Identifier: MIT

EXTRA_DIST += tests/gpu/cuda/on-double

if HAVE_CUDA
# The program runs twice: on the machine's GPUs, if it has any, and on the double.
check_PROGRAMS += tests/gpu/cuda/test_gpu
TESTS += tests/gpu/cuda/test_gpu tests/gpu/cuda/on-double
tests_gpu_cuda_test_gpu_SOURCES = \
	tests/gpu/cuda/cleanup.c \
	tests/gpu/cuda/gpu.c tests/gpu/cuda/gpu.h \
	tests/gpu/cuda/hosts.c \
	tests/gpu/cuda/main.c \
	tests/gpu/cuda/nccl.c \
	tests/gpu/cuda/release.c \
	tests/gpu/cuda/routing.c \
	tests/gpu/cuda/streams.c \
	tests/gpu/cuda/submission.c
tests_gpu_cuda_test_gpu_LDADD = common/libcommon.la collectives/libparts.la \
	$(collective_cases_libs) -ldl
endif
