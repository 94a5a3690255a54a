# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += diagnosis/libdiagnosis.la
diagnosis_libdiagnosis_la_SOURCES = \
	diagnosis/graph.c diagnosis/graph.h \
	diagnosis/key_waits.c diagnosis/key_waits.h \
	diagnosis/mismatch.c diagnosis/mismatch.h \
	diagnosis/outline.c diagnosis/outline.h \
	diagnosis/rank_table.c diagnosis/rank_table.h \
	diagnosis/sentences.c diagnosis/sentences.h \
	diagnosis/stacks.c diagnosis/stacks.h \
	diagnosis/verdict.c diagnosis/verdict.h \
	diagnosis/waits.c diagnosis/waits.h
diagnosis_libdiagnosis_la_LIBADD = $(JANSSON_LIBS)
