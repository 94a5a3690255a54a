# SPDX-License-Identifier: MIT
# The sources are distributed with the rest of docs/.

# The man pages cite these.
doc_DATA = $(srcdir)/docs/*.md $(srcdir)/docs/*.svg

if HAVE_LOWDOWN
nodist_man_MANS = \
	man/librdzv.3 \
	man/librdzv-coll.3 \
	man/librdzv-server.3 \
	man/rdzv.7 \
	man/rdzv-perf.1 \
	man/rdzv-relay.1 \
	man/rdzv-run.1 \
	man/rdzvd.8 \
	man/rdzvd.conf.5 \
	man/store-cli.1
CLEANFILES += $(nodist_man_MANS) $(nodist_man_MANS:=.md) $(nodist_man_MANS:=.roff)

# A terminal has no font for code, so code becomes bold and blocks of code are indented. Without
# the empty last argument of .TH, man names the volume. Hyphenation would break names and paths.
$(nodist_man_MANS): $(srcdir)/docs/man/*.md.in $(srcdir)/docs/man/include.awk \
		$(srcdir)/docs/*.md $(pkginclude_HEADERS) Makefile
	$(AM_V_GEN)$(MKDIR_P) man && page=$(@F) && name=$${page%.*} section=$${page##*.} && \
	$(AWK) -v docs=$(srcdir)/docs -v self="$$name($$section)" -f $(srcdir)/docs/man/include.awk \
		$(srcdir)/docs/$@.md.in >$@.md && \
	$(LOWDOWN) -s -tman -M title=$$name -M section=$$section -M source='$(PACKAGE_STRING)' \
		--out-no-smarty --parse-no-metadata --parse-no-super -o $@.roff $@.md && \
	$(FILL_IN_PATHS) -e 's|@docdir[@]|$(docdir)|g' -e 's|\\fC|\\fB|g' \
		-e '/^\.TH/{s| ""$$||; s|$$|\n.nr HY 0\n.nh\n.ad l|}' \
		-e 's|^\.EX|.RS 4\n&|' -e 's|^\.EE|&\n.RE|' $@.roff >$@

# Prints "FUNCTION LIBRARY" for each public function.
LIST_FUNCTIONS = for header in rdzv coll server; do library=librdzv-$$header; \
	sed -En "s/^(RDZV_API|static inline) [^(]*[ *](rdzv_[a-z0-9_]*)\(.*/\2 $${library%-rdzv}/p" \
		$(srcdir)/include/rdzv/$$header.h; done

# Each function's name is a link to its library's page.
install-data-hook:
	$(LIST_FUNCTIONS) | while read -r name library; do \
		ln -sf $$library.3 '$(DESTDIR)$(man3dir)'/$$name.3 || exit; done

uninstall-hook:
	$(LIST_FUNCTIONS) | while read -r name library; do \
		rm -f '$(DESTDIR)$(man3dir)'/$$name.3 || exit; done
endif
