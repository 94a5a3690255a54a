# SPDX-License-Identifier: MIT

EXTRA_DIST += tests/gpu/bundle/assemble tests/gpu/bundle/check tests/gpu/bundle/run

phony_targets += gpu-bundle check-gpu-bundle
if HAVE_CUDA
gpu-bundle: daemon/rdzvd tools/rdzv-run/rdzv-run tools/rdzv-perf/rdzv-perf \
		tools/store-cli/store-cli tests/gpu/cuda/test_gpu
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
