# SPDX-License-Identifier: MIT

# Our own programs link this statically, for the calls of admin.h that librdzv does not export.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_SOURCES = \
	client/admin.h \
	client/ancestry.c client/ancestry.h \
	client/attempt.c client/attempt.h \
	client/client.c \
	client/connecting.c client/connecting.h \
	client/connector.c client/connector.h \
	client/dialer.c client/dialer.h \
	client/elastic.c client/elastic.h \
	client/environment.c client/environment.h \
	client/group.c client/group.h \
	client/interrupt.c \
	client/launchers.c client/launchers.h \
	client/link.c client/link.h \
	client/loop.c client/loop.h \
	client/pending.c client/pending.h \
	client/private.h \
	client/progress.c client/progress.h \
	client/replies.c client/replies.h \
	client/report.c client/report.h \
	client/rounds.c \
	client/run_clock.h \
	client/session.c client/session.h \
	client/state.c client/state.h \
	client/store.c \
	client/transport.c client/transport.h \
	client/values.c client/values.h
client_libclient_la_LIBADD = common/libtls.la

# nodelete, because an abandoned name lookup may still be running at dlclose().
lib_LTLIBRARIES += client/librdzv.la
client_librdzv_la_SOURCES =
client_librdzv_la_LIBADD = client/libclient.la common/libcommon.la common/liberror.la
client_librdzv_la_LDFLAGS = -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/client/librdzv.sym
EXTRA_client_librdzv_la_DEPENDENCIES = client/librdzv.sym
EXTRA_DIST += client/librdzv.sym

pkginclude_HEADERS += include/rdzv/rdzv.h
pkgconfig_DATA += client/rdzv.pc
