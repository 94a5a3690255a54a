# SPDX-License-Identifier: MIT

EXTRA_DIST += tests/gpu/bundle/assemble tests/gpu/bundle/check tests/gpu/bundle/run

phony_targets += gpu-bundle check-gpu-bundle
if HAVE_CUDA
check_PROGRAMS += tests/gpu/bundle/compare tests/gpu/bundle/costs
tests_gpu_bundle_compare_SOURCES = \
	tests/gpu/bundle/compare.c \
	tests/gpu/bundle/crossover.h \
	tests/gpu/bundle/rival.c tests/gpu/bundle/rival.h \
	$(perf_rig_sources)
tests_gpu_bundle_compare_LDADD = $(tools_rdzv_perf_rdzv_perf_LDADD)
tests_gpu_bundle_costs_SOURCES = tests/gpu/bundle/costs.c tests/gpu/cuda/gpu.c
tests_gpu_bundle_costs_LDADD = $(tests_gpu_cuda_test_gpu_LDADD)

gpu-bundle: daemon/rdzvd tools/rdzv-run/rdzv-run tools/rdzv-perf/rdzv-perf \
		tools/store-cli/store-cli tests/gpu/cuda/test_gpu examples/gpu-all-to-all \
		tests/gpu/bundle/compare tests/gpu/bundle/costs
	$(AM_V_GEN)$(srcdir)/tests/gpu/bundle/assemble $(VERSION)

check-gpu-bundle: gpu-bundle tests/gpu/double/libnccl.la
	$(srcdir)/tests/gpu/bundle/check
else
gpu-bundle check-gpu-bundle:
	@echo "The GPU bundle needs cuda.h and nccl.h: see configure's --with-cuda." >&2
	@exit 1
endif

clean-local:
	rm -rf gpu-bundle
