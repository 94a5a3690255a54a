# SPDX-License-Identifier: MIT

confdir = $(sysconfdir)/rdzv
sysusersdir = $(prefix)/lib/sysusers.d

nodist_systemdsystemunit_DATA = systemd/rdzvd.service
dist_systemdsystemunit_DATA = systemd/rdzvd.socket
dist_sysusers_DATA = systemd/sysusers.d/rdzv.conf
dist_pkgdata_DATA = systemd/alerts.yml
nodist_pkglibexec_SCRIPTS = systemd/slurm-hook
EXTRA_DIST += systemd/rdzvd.conf systemd/rdzvd.service.in systemd/slurm-hook.in
CLEANFILES += systemd/rdzvd.service systemd/slurm-hook

FILL_IN_PATHS = sed -e 's|@bindir[@]|$(bindir)|g' -e 's|@sbindir[@]|$(sbindir)|g' \
	-e 's|@confdir[@]|$(confdir)|g'

systemd/rdzvd.service: systemd/rdzvd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && $(FILL_IN_PATHS) $(srcdir)/systemd/rdzvd.service.in >$@

systemd/slurm-hook: systemd/slurm-hook.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && $(FILL_IN_PATHS) $(srcdir)/systemd/slurm-hook.in >$@

# A configuration that the administrator has changed is neither replaced nor removed.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(confdir)'
	test -e '$(DESTDIR)$(confdir)/rdzvd.conf' || \
		$(INSTALL_DATA) $(srcdir)/systemd/rdzvd.conf '$(DESTDIR)$(confdir)'

uninstall-local:
	if cmp -s $(srcdir)/systemd/rdzvd.conf '$(DESTDIR)$(confdir)/rdzvd.conf'; then \
		rm '$(DESTDIR)$(confdir)/rdzvd.conf'; fi
