# SPDX-License-Identifier: MIT

noinst_PROGRAMS += bench/stalls/embedded
bench_stalls_embedded_SOURCES = bench/stalls/embedded.c
bench_stalls_embedded_LDADD = $(DAEMON_LIBS)
EXTRA_DIST += \
	bench/stalls/bystander.py \
	bench/stalls/clients.py \
	bench/stalls/hung_job.py \
	bench/stalls/scenarios.py \
	bench/stalls/verdicts.py \
	bench/stalls/worst.py
