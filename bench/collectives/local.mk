# SPDX-License-Identifier: MIT

measure_sources = bench/collectives/library.h bench/collectives/measure.c

noinst_PROGRAMS += bench/collectives/measure-rdzv
bench_collectives_measure_rdzv_SOURCES = $(measure_sources) bench/collectives/rdzv.c
bench_collectives_measure_rdzv_LDADD = collectives/librdzv-coll.la client/librdzv.la

if HAVE_OPENMPI
noinst_PROGRAMS += bench/collectives/measure-mpi
bench_collectives_measure_mpi_SOURCES = $(measure_sources) bench/collectives/mpi.c
bench_collectives_measure_mpi_LDADD = $(OPENMPI_LIBS)
endif

EXTRA_DIST += \
	bench/collectives/compare.py \
	bench/collectives/driver_calls.py \
	bench/collectives/launchers.py \
	bench/collectives/plot.py
