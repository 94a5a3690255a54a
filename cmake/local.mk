# SPDX-License-Identifier: MIT

cmakedir = $(libdir)/cmake/rdzv
nodist_cmake_DATA = cmake/rdzvConfig.cmake cmake/rdzvConfigVersion.cmake
CLEANFILES += $(nodist_cmake_DATA)
EXTRA_DIST += $(nodist_cmake_DATA:=.in)

# Made here and not by configure, which leaves variables in the folders' names.
$(nodist_cmake_DATA): $(srcdir)/cmake/*.in Makefile
	$(AM_V_GEN)$(MKDIR_P) cmake && \
	relative=$$(realpath -m --relative-to='$(libdir)' '$(includedir)') && \
	sed -e "s|@relative_includedir[@]|$$relative|" -e 's|@PACKAGE_VERSION[@]|$(VERSION)|' \
		$(srcdir)/$@.in >$@
