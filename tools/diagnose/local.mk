# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += tools/diagnose/libdiagnose.la
tools_diagnose_libdiagnose_la_SOURCES = \
	tools/diagnose/admin_call.c tools/diagnose/admin_call.h \
	tools/diagnose/diagnose.c tools/diagnose/diagnose.h \
	tools/diagnose/json_fields.h
