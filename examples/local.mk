# SPDX-License-Identifier: MIT

EXTRA_DIST += examples/README.md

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
endif
endif
