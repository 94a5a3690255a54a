# SPDX-License-Identifier: MIT
# The sources are distributed with the rest of docs/.

if HAVE_SCDOC
nodist_man_MANS = \
	man/librdzv.3 \
	man/librdzv-coll.3 \
	man/librdzv-server.3 \
	man/rdzv.7 \
	man/rdzv-perf.1 \
	man/rdzv-run.1 \
	man/rdzvd.8 \
	man/rdzvd.conf.5 \
	man/store-cli.1
CLEANFILES += $(nodist_man_MANS) $(nodist_man_MANS:=.scd)

$(nodist_man_MANS): $(srcdir)/docs/man/*.scd.in $(srcdir)/docs/man/from-markdown.awk \
		$(srcdir)/docs/*.md Makefile
	$(AM_V_GEN)$(MKDIR_P) man
	$(AM_V_at)$(AWK) -v docs=$(srcdir)/docs -f $(srcdir)/docs/man/from-markdown.awk \
		$(srcdir)/docs/$@.scd.in >$@.scd
	$(AM_V_at)$(FILL_IN_PATHS) $@.scd | $(SCDOC) >$@.new && mv $@.new $@
endif
