# SPDX-License-Identifier: MIT

# For rdzv-run and the Python extension.
noinst_LTLIBRARIES += inspect/libinspect.la
inspect_libinspect_la_SOURCES = \
	inspect/family.c inspect/family.h \
	inspect/process.c inspect/process.h \
	inspect/python_stack.h
