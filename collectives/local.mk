# SPDX-License-Identifier: MIT

pkginclude_HEADERS += include/rdzv/coll.h
pkgconfig_DATA += collectives/rdzv-coll.pc

# The parts that need no communicator, so that unit tests can link them alone.
noinst_LTLIBRARIES += collectives/libparts.la
collectives_libparts_la_SOURCES = \
	collectives/handover.c collectives/handover.h \
	collectives/host/copy.c collectives/host/copy.h \
	collectives/host/kernels.h \
	collectives/host/reduce.h \
	collectives/host/reduce_best.c \
	collectives/host/reduce_portable.c \
	collectives/patience.h \
	collectives/segment.c collectives/segment.h \
	collectives/window_index.c collectives/window_index.h

lib_LTLIBRARIES += collectives/librdzv-coll.la
collectives_librdzv_coll_la_SOURCES = \
	collectives/activity.c \
	collectives/agree.c collectives/agree.h \
	collectives/arguments.c \
	collectives/backend.h \
	collectives/board.c collectives/board.h \
	collectives/call.h \
	collectives/comm.c collectives/comm.h \
	collectives/dispatch.c \
	collectives/failure.c collectives/failure.h \
	collectives/names.c \
	collectives/node.c collectives/node.h \
	collectives/operations.c \
	collectives/process.c collectives/process.h \
	collectives/requests.c \
	collectives/schedule.c collectives/schedule.h \
	collectives/staging.h \
	collectives/wait.c collectives/wait.h \
	collectives/window.c collectives/window.h \
	collectives/yield_ban.h \
	collectives/host/backend.c \
	collectives/host/inbox.c collectives/host/inbox.h \
	collectives/host/match_table.c collectives/host/match_table.h \
	collectives/host/messages.c collectives/host/messages.h

if HAVE_LIBFABRIC
collectives_librdzv_coll_la_SOURCES += \
	collectives/fabric/cloexec.c collectives/fabric/cloexec.h \
	collectives/fabric/concord.c \
	collectives/fabric/connect.c \
	collectives/fabric/delivery.c collectives/fabric/delivery.h \
	collectives/fabric/diagnosis.c collectives/fabric/diagnosis.h \
	collectives/fabric/endpoint.c collectives/fabric/endpoint.h \
	collectives/fabric/interface.c collectives/fabric/interface.h \
	collectives/fabric/letters.c \
	collectives/fabric/library.c collectives/fabric/library.h \
	collectives/fabric/link.c collectives/fabric/link.h \
	collectives/fabric/network.c \
	collectives/fabric/notices.c \
	collectives/fabric/parts.c collectives/fabric/parts.h \
	collectives/fabric/plans.c \
	collectives/fabric/probe.c collectives/fabric/probe.h \
	collectives/fabric/provider.c collectives/fabric/provider.h \
	collectives/fabric/state.h
endif

if HAVE_CUDA
collectives_librdzv_coll_la_SOURCES += \
	collectives/cuda/backend.c \
	collectives/cuda/batch.c collectives/cuda/batch.h \
	collectives/cuda/close.c \
	collectives/cuda/driver.c collectives/cuda/driver.h \
	collectives/cuda/errand.c collectives/cuda/errand.h \
	collectives/cuda/memory.c \
	collectives/cuda/queue.c \
	collectives/cuda/reclaim.c \
	collectives/cuda/siblings.c \
	collectives/cuda/state.h \
	collectives/cuda/watchdog.c \
	collectives/nccl/bootstrap.c collectives/nccl/bootstrap.h \
	collectives/nccl/init.c \
	collectives/nccl/library.c collectives/nccl/library.h \
	collectives/nccl/network.c collectives/nccl/network.h \
	collectives/nccl/operations.c collectives/nccl/operations.h \
	collectives/nccl/survey.c
else
collectives_librdzv_coll_la_SOURCES += collectives/cuda/absent.c
endif

collectives_librdzv_coll_la_LIBADD = \
	collectives/libparts.la client/librdzv.la common/libcommon.la -ldl
# Never unloaded, since a thread that is stuck in NCCL may outlive its communicator.
collectives_librdzv_coll_la_LDFLAGS = -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/collectives/librdzv-coll.sym
EXTRA_collectives_librdzv_coll_la_DEPENDENCIES = collectives/librdzv-coll.sym
EXTRA_DIST += collectives/librdzv-coll.sym
