# SPDX-License-Identifier: MIT
include tests/integration/coll/local.mk
include tests/integration/standby/local.mk
include tests/integration/client/local.mk
include tests/integration/run/local.mk
include tests/integration/service/local.mk
include tests/integration/launches/local.mk
include tests/integration/perf/local.mk
include tests/integration/torch/local.mk
include tests/integration/relay/local.mk
include tests/integration/security/local.mk
include tests/integration/examples/local.mk
include tests/integration/durability/local.mk
