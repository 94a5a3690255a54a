# SPDX-License-Identifier: MIT
# Every list starts empty here, and each folder's local.mk appends to it.

ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -include $(top_builddir)/config.h -I$(top_srcdir) -I$(top_srcdir)/include \
	$(LIBEVENT_CFLAGS) $(JANSSON_CFLAGS) $(OPENSSL_CFLAGS) $(HWLOC_CFLAGS) $(RDZVD_CFLAGS) \
	$(LIBFABRIC_CFLAGS) $(CHECK_CFLAGS) $(OPENMPI_CFLAGS) $(CUDA_CPPFLAGS)
AM_CFLAGS = $(RDZV_CFLAGS)

pkgconfigdir = $(libdir)/pkgconfig
bashcompletiondir = $(datadir)/bash-completion/completions

bin_PROGRAMS =
sbin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
pkginclude_HEADERS =
pkgconfig_DATA =
dist_bashcompletion_DATA =
TESTS =
CLEANFILES =
phony_targets =
EXTRA_DIST = CHANGELOG.md LICENSE debian docs scripts tests/system

include common/local.mk
include diagnosis/local.mk
include inspect/local.mk
include daemon/local.mk
include client/local.mk
include collectives/local.mk
include relay/local.mk
include tools/local.mk
include python/local.mk
include cmake/local.mk
include systemd/local.mk
include docs/man/local.mk
include tests/local.mk
include bench/local.mk
include examples/local.mk

if HAVE_STATIC
install-exec-hook:
	for library in $(lib_LTLIBRARIES:.la=); do \
		AR='$(AR)' LD='$(LD)' OBJCOPY='$(OBJCOPY)' $(SHELL) $(srcdir)/scripts/seal-archive \
			'$(DESTDIR)$(libdir)'/"$${library##*/}.a" $(srcdir)/"$$library.sym" || exit; \
	done
endif

# Whole folders are distributed, and running their Python leaves these in them.
dist-hook:
	find '$(distdir)' \( -name __pycache__ -o -name run.log -o -name run.trs \) -prune \
		-exec rm -rf {} +

.PHONY: $(phony_targets)
