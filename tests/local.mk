# SPDX-License-Identifier: MIT

EXTRA_DIST += ruff.toml tests/cmake tests/installed.c tests/pytorch tests/tap

LOG_COMPILER = $(srcdir)/tests/tap
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(srcdir)/build-aux/tap-driver.sh

# For tests/pytorch/run.py, which is not among TESTS: scripts/test names it, and its Python.
TEST_EXTENSIONS = .py
PY_LOG_DRIVER = $(LOG_DRIVER)

if HAVE_CHECK
AM_TESTS_ENVIRONMENT = export RDZV_TEST_BUILDDIR='$(abs_top_builddir)' \
	RDZV_TEST_SRCDIR='$(abs_top_srcdir)';

include tests/lib/local.mk
# make starts the suites in this order, so the longest ones come first.
include tests/gpu/local.mk
include tests/integration/local.mk
include tests/unit/local.mk
include tests/sim/local.mk
include tests/fuzz/local.mk
include tests/standby/local.mk
else
check-local:
	@echo "The tests need Check (Debian: check). Install it and run configure again." >&2
	@exit 1
endif
