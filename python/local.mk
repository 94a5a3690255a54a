# SPDX-License-Identifier: MIT
# "make python-parts PYTHON_INCLUDE=FOLDER" builds what the Python package carries. python/backend
# runs that. No other target needs Python.

EXTRA_DIST += pyproject.toml python tests/python

python_programs = $(bin_PROGRAMS) $(sbin_PROGRAMS)
# Not in python/, of which "make dist" would take the build's copy too.
python_extension = extension/_native.abi3.so
python_objects = $(patsubst %.c,extension/%.o,$(notdir $(wildcard $(srcdir)/python/native/*.c)))
python_library_folders = $(addsuffix .libs,$(dir $(lib_LTLIBRARIES)))

# Where the other libraries were found. The loader need not know those folders.
python_link_folders = $(patsubst -L%,%,$(filter -L%,$(LDFLAGS) $(OPENSSL_LIBS) $(LIBEVENT_LIBS) \
	$(JANSSON_LIBS) $(ZLIB_LIBS) $(HWLOC_LIBS) $(RDZVD_LIBS)))

python_cppflags = -isystem '$(PYTHON_INCLUDE)' -include python/native/stable_abi.h

phony_targets += python-parts
python-parts: config.h
	$(AM_V_at)$(MAKE) $(AM_MAKEFLAGS) $(python_programs) $(python_extension)

# The libraries stand for their headers.
$(python_objects): extension/%.o: python/native/%.c $(wildcard $(srcdir)/python/native/*.h) \
		$(lib_LTLIBRARIES)
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(COMPILE) $(python_cppflags) $(PYTHON_CFLAGS) -fPIC -c -o $@ $<

# Without libtool, whose modules cannot have this name. The run path serves scripts/venv, and a
# wheel gets another.
$(python_extension): $(python_objects) inspect/libinspect.la $(lib_LTLIBRARIES)
	$(AM_V_CCLD)$(CC) $(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(python_objects) \
		inspect/.libs/libinspect.a common/.libs/libcommon.a \
		$(addprefix -L,$(python_library_folders)) \
		$(patsubst %,-Xlinker -rpath='$(abs_builddir)/%',$(python_library_folders)) \
		-lrdzv-coll -lrdzv-server -lrdzv $(LIBS)

CLEANFILES += $(python_extension) $(python_objects)
