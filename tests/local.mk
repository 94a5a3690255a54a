# SPDX-License-Identifier: MIT

EXTRA_DIST += ruff.toml tests/installed.c tests/pytorch

if HAVE_CHECK
AM_TESTS_ENVIRONMENT = export RDZV_TEST_BUILDDIR='$(abs_top_builddir)' \
	RDZV_TEST_SRCDIR='$(abs_top_srcdir)';

include tests/lib/local.mk
include tests/unit/local.mk
include tests/sim/local.mk
include tests/fuzz/local.mk
include tests/integration/local.mk
include tests/gpu/local.mk
else
check-local:
	@echo "The tests need Check (Debian: check). Install it and run configure again." >&2
	@exit 1
endif
