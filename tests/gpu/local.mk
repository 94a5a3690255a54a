# SPDX-License-Identifier: MIT

include tests/gpu/double/local.mk
include tests/gpu/cases/local.mk
include tests/gpu/cuda/local.mk
include tests/gpu/bundle/local.mk
