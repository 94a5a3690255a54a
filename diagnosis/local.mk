# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += diagnosis/libdiagnosis.la
diagnosis_libdiagnosis_la_SOURCES = \
	diagnosis/outline.c diagnosis/outline.h \
	diagnosis/stacks.c diagnosis/stacks.h \
	diagnosis/verdict.h
diagnosis_libdiagnosis_la_LIBADD = $(JANSSON_LIBS)
