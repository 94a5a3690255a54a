# SPDX-License-Identifier: MIT

include tools/diagnose/local.mk
include tools/rdzv-run/local.mk
include tools/store-cli/local.mk
include tools/rdzv-perf/local.mk
