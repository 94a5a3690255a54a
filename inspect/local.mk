# SPDX-License-Identifier: MIT

# For rdzv-run and the Python extension.
noinst_LTLIBRARIES += inspect/libinspect.la
inspect_libinspect_la_SOURCES = \
	inspect/cpython.c inspect/cpython.h \
	inspect/deadline.c inspect/deadline.h \
	inspect/family.c inspect/family.h \
	inspect/memory.c inspect/memory.h \
	inspect/observer.c inspect/observer.h \
	inspect/process.c inspect/process.h \
	inspect/python_code.c inspect/python_code.h \
	inspect/python_frames.c inspect/python_frames.h \
	inspect/python_stack.c inspect/python_stack.h \
	inspect/trim.c inspect/trim.h
