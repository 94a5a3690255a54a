# SPDX-License-Identifier: MIT

include bench/collectives/local.mk
include bench/stalls/local.mk

noinst_PROGRAMS += bench/store/core bench/store/echo bench/store/load bench/store/requests
bench_store_core_SOURCES = bench/store/core.c
bench_store_core_LDADD = $(DAEMON_LIBS)
bench_store_echo_SOURCES = bench/store/echo.c
bench_store_load_SOURCES = \
	bench/store/connection.c bench/store/connection.h \
	bench/store/load.c \
	bench/store/native.c \
	bench/store/peers.c \
	bench/store/player.c bench/store/player.h \
	bench/store/scripts.h \
	bench/store/simulated_relay.c bench/store/simulated_relay.h
bench_store_load_LDADD = $(DAEMON_LIBS)
bench_store_requests_SOURCES = bench/store/requests.c
bench_store_requests_LDADD = client/librdzv.la

# -rpath makes libtool build a shared library; a noinst_ library is still never installed.
noinst_LTLIBRARIES += bench/store/slow_sync.la
bench_store_slow_sync_la_CFLAGS = $(AM_CFLAGS) -fvisibility=default
bench_store_slow_sync_la_SOURCES = bench/store/slow_sync.c
bench_store_slow_sync_la_LDFLAGS = -rpath /nowhere -module -avoid-version

EXTRA_DIST += \
	bench/driver.py \
	bench/launcher/compare.py \
	bench/launcher/launches.py \
	bench/python/clock.py \
	bench/python/compare.py \
	bench/python/time_collective.py \
	bench/python/time_reports.py \
	bench/python/time_store.py \
	bench/run \
	bench/standby/compare.py \
	bench/store/compare.py \
	bench/store/measure.py \
	bench/store/plot.py \
	bench/store/relays.py \
	bench/store/servers.py \
	bench/store/syncs.py \
	bench/store/work.py
