# SPDX-License-Identifier: MIT

# A library, so that the fuzzer can run it too.
noinst_LTLIBRARIES += relay/librelay.la
relay_librelay_la_SOURCES = \
	relay/batching.c relay/batching.h \
	relay/control.c relay/control.h \
	relay/downstream.c relay/downstream.h \
	relay/events.h \
	relay/listener.c relay/listener.h \
	relay/mux.c relay/mux.h \
	relay/native.c relay/native.h \
	relay/relay.c relay/relay.h \
	relay/report.c relay/report.h \
	relay/torch_client.c relay/torch_client.h \
	relay/torch_port.c relay/torch_port.h \
	relay/torch_session.c relay/torch_session.h \
	relay/upstream.c relay/upstream.h \
	relay/vouch.c relay/vouch.h
relay_librelay_la_LIBADD = $(LIBEVENT_LIBS) $(JANSSON_LIBS)

bin_PROGRAMS += relay/rdzv-relay
relay_rdzv_relay_SOURCES = relay/main.c relay/options.c relay/options.h
relay_rdzv_relay_LDADD = relay/librelay.la client/libclient.la common/libstderr.la \
	common/libcommon.la common/liberror.la
