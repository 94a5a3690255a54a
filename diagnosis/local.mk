# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += diagnosis/libdiagnosis.la
diagnosis_libdiagnosis_la_SOURCES = \
	diagnosis/stacks.h \
	diagnosis/verdict.h
diagnosis_libdiagnosis_la_LIBADD = $(JANSSON_LIBS)
