# SPDX-License-Identifier: MIT

# What times and checks an operation. The GPU bundle uses it too.
perf_rig_sources = \
	tools/rdzv-perf/cuda.c \
	tools/rdzv-perf/device.h \
	tools/rdzv-perf/host.c \
	tools/rdzv-perf/measure.c tools/rdzv-perf/measure.h \
	tools/rdzv-perf/operations.c tools/rdzv-perf/operations.h \
	tools/rdzv-perf/pattern.c tools/rdzv-perf/pattern.h

bin_PROGRAMS += tools/rdzv-perf/rdzv-perf
tools_rdzv_perf_rdzv_perf_SOURCES = \
	tools/rdzv-perf/main.c \
	tools/rdzv-perf/options.c tools/rdzv-perf/options.h \
	tools/rdzv-perf/report.c tools/rdzv-perf/report.h \
	$(perf_rig_sources)
tools_rdzv_perf_rdzv_perf_LDADD = common/libcommon.la collectives/librdzv-coll.la \
	client/librdzv.la -ldl -lm
