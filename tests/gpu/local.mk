# SPDX-License-Identifier: MIT

EXTRA_DIST += tests/gpu/old-headers
if HAVE_CUDA
TESTS += tests/gpu/old-headers
endif

include tests/gpu/double/local.mk
include tests/gpu/cases/local.mk
include tests/gpu/cuda/local.mk
include tests/gpu/bundle/local.mk
