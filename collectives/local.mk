# SPDX-License-Identifier: MIT

pkginclude_HEADERS += include/rdzv/coll.h
pkgconfig_DATA += collectives/rdzv-coll.pc

# The parts that need no communicator, so that unit tests can link them alone.
noinst_LTLIBRARIES += collectives/libparts.la
collectives_libparts_la_SOURCES = \
	collectives/core/copy.c collectives/core/copy.h \
	collectives/core/stop_check.h \
	collectives/core/window_index.c collectives/core/window_index.h \
	collectives/host/kernels.h \
	collectives/host/reduce.h \
	collectives/host/reduce_best.c \
	collectives/host/reduce_portable.c \
	collectives/node/fd_passing.c collectives/node/fd_passing.h \
	collectives/node/segment.c collectives/node/segment.h

lib_LTLIBRARIES += collectives/librdzv-coll.la
collectives_librdzv_coll_la_SOURCES = \
	collectives/arguments.c collectives/arguments.h \
	collectives/core/backend.h \
	collectives/core/call.h \
	collectives/core/comm.c collectives/core/comm.h \
	collectives/core/control_block.h \
	collectives/core/enter.c collectives/core/enter.h \
	collectives/core/failure.c collectives/core/failure.h \
	collectives/core/futex.c collectives/core/futex.h \
	collectives/core/names.c \
	collectives/core/private.h \
	collectives/core/process.c collectives/core/process.h \
	collectives/core/window_ref.c collectives/core/window_ref.h \
	collectives/create.c \
	collectives/dispatch.c collectives/dispatch.h \
	collectives/gpu/detect.h \
	collectives/host/backend.c \
	collectives/node/agree.c collectives/node/agree.h \
	collectives/node/barrier.c collectives/node/barrier.h \
	collectives/node/inbox.c collectives/node/inbox.h \
	collectives/node/p2p.c collectives/node/p2p.h \
	collectives/node/schedule.c collectives/node/schedule.h \
	collectives/node/setup.c collectives/node/setup.h \
	collectives/node/staging.h \
	collectives/node/wait.c collectives/node/wait.h \
	collectives/node/window.c collectives/node/window.h \
	collectives/operations.c \
	collectives/requests.c

if HAVE_LIBFABRIC
collectives_librdzv_coll_la_SOURCES += \
	collectives/fabric/agree.c collectives/fabric/agree.h \
	collectives/fabric/algorithms.c collectives/fabric/algorithms.h \
	collectives/fabric/cloexec.c collectives/fabric/cloexec.h \
	collectives/fabric/connect.c collectives/fabric/connect.h \
	collectives/fabric/control.c collectives/fabric/control.h \
	collectives/fabric/diagnosis.c collectives/fabric/diagnosis.h \
	collectives/fabric/eager.c collectives/fabric/eager.h \
	collectives/fabric/endpoint.c collectives/fabric/endpoint.h \
	collectives/fabric/interface.c collectives/fabric/interface.h \
	collectives/fabric/library.c collectives/fabric/library.h \
	collectives/fabric/link.c collectives/fabric/link.h \
	collectives/fabric/network.c \
	collectives/fabric/parts.c collectives/fabric/parts.h \
	collectives/fabric/probe.c collectives/fabric/probe.h \
	collectives/fabric/provider.c collectives/fabric/provider.h \
	collectives/fabric/receive_ring.c collectives/fabric/receive_ring.h \
	collectives/fabric/state.h \
	collectives/fabric/transfer.c collectives/fabric/transfer.h
endif

if HAVE_CUDA
collectives_librdzv_coll_la_SOURCES += \
	collectives/create_on_gpu.c \
	collectives/cuda/backend.c \
	collectives/cuda/batch.c collectives/cuda/batch.h \
	collectives/cuda/memory.c collectives/cuda/memory.h \
	collectives/cuda/network.c collectives/cuda/network.h \
	collectives/cuda/reclaim.c collectives/cuda/reclaim.h \
	collectives/cuda/registry.c collectives/cuda/registry.h \
	collectives/cuda/state.c collectives/cuda/state.h \
	collectives/cuda/stream.c collectives/cuda/stream.h \
	collectives/cuda/teardown.c collectives/cuda/teardown.h \
	collectives/cuda/watchdog.c collectives/cuda/watchdog.h \
	collectives/gpu/driver.c collectives/gpu/driver.h \
	collectives/gpu/task.c collectives/gpu/task.h \
	collectives/nccl/bootstrap.c \
	collectives/nccl/init.c collectives/nccl/init.h \
	collectives/nccl/library.c collectives/nccl/library.h \
	collectives/nccl/operations.c collectives/nccl/operations.h \
	collectives/nccl/preflight.c collectives/nccl/preflight.h
else
collectives_librdzv_coll_la_SOURCES += collectives/gpu/absent.c
endif

collectives_librdzv_coll_la_LIBADD = \
	collectives/libparts.la client/librdzv.la common/libcommon.la -ldl
# Never unloaded, since a thread that is stuck in NCCL may outlive its communicator.
collectives_librdzv_coll_la_LDFLAGS = -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/collectives/librdzv-coll.sym
EXTRA_collectives_librdzv_coll_la_DEPENDENCIES = collectives/librdzv-coll.sym
EXTRA_DIST += collectives/librdzv-coll.sym
