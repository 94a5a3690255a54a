# SPDX-License-Identifier: MIT
include tests/unit/common/local.mk
include tests/unit/cli/local.mk
include tests/unit/coll/local.mk
include tests/unit/output/local.mk
include tests/unit/run/local.mk
include tests/unit/stacks/local.mk
include tests/unit/verdict/local.mk
