# SPDX-License-Identifier: MIT

EXTRA_DIST += examples/README.md examples/all_to_all.py examples/stuck_loader.py

# In place of AM_CPPFLAGS, so that an example sees no header of ours but the installed ones.
example_cppflags = -I$(top_srcdir)/include
example_libs = collectives/librdzv-coll.la client/librdzv.la

noinst_PROGRAMS += examples/controller
examples_controller_SOURCES = examples/controller.c
examples_controller_CPPFLAGS = $(example_cppflags)
examples_controller_LDADD = $(example_libs) daemon/librdzv-server.la
examples_controller_LDFLAGS = -no-install

noinst_PROGRAMS += examples/experts
examples_experts_SOURCES = examples/experts.c
examples_experts_CPPFLAGS = $(example_cppflags)
examples_experts_LDADD = $(example_libs)
examples_experts_LDFLAGS = -no-install

noinst_PROGRAMS += examples/load-params
examples_load_params_SOURCES = examples/load_params.c examples/tensor_cache.c examples/tensor_cache.h
examples_load_params_CPPFLAGS = $(example_cppflags) $(JANSSON_CFLAGS)
examples_load_params_LDADD = $(example_libs) $(JANSSON_LIBS)
examples_load_params_LDFLAGS = -no-install

noinst_PROGRAMS += examples/straggler
examples_straggler_SOURCES = examples/straggler.c
examples_straggler_CPPFLAGS = $(example_cppflags)
examples_straggler_LDADD = $(example_libs)
examples_straggler_LDFLAGS = -no-install

noinst_PROGRAMS += examples/survivors
examples_survivors_SOURCES = examples/survivors.c
examples_survivors_CPPFLAGS = $(example_cppflags)
examples_survivors_LDADD = $(example_libs)
examples_survivors_LDFLAGS = -no-install

if HAVE_CHECK
if HAVE_CUDA
# Linked against the test double, since the build needs only the headers of CUDA and NCCL.
check_PROGRAMS += examples/plain-nccl
examples_plain_nccl_SOURCES = examples/plain_nccl.c
examples_plain_nccl_CPPFLAGS = $(example_cppflags) $(CUDA_CPPFLAGS)
examples_plain_nccl_LDADD = $(example_libs) tests/gpu/double/libnccl.la tests/gpu/double/libcuda.la
examples_plain_nccl_LDFLAGS = -no-install

# Behind libtool's back, which would tie the program to the double: the GPU bundle carries it.
check_PROGRAMS += examples/gpu-all-to-all
examples_gpu_all_to_all_SOURCES = examples/gpu_all_to_all.c
examples_gpu_all_to_all_CPPFLAGS = $(example_cppflags) $(CUDA_CPPFLAGS)
examples_gpu_all_to_all_LDADD = $(example_libs)
examples_gpu_all_to_all_LDFLAGS = -no-install -Wl,--push-state,--no-as-needed \
	-Wl,tests/gpu/double/.libs/libcuda.so.1 -Wl,--pop-state
EXTRA_examples_gpu_all_to_all_DEPENDENCIES = tests/gpu/double/libcuda.la
endif
endif
