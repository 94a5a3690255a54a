# SPDX-License-Identifier: MIT

noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_SOURCES = \
	daemon/base/account.c daemon/base/account.h \
	daemon/base/blob.c daemon/base/blob.h \
	daemon/base/heap.c daemon/base/heap.h \
	daemon/base/log.c daemon/base/log.h \
	daemon/base/pages.c daemon/base/pages.h \
	daemon/base/siphash.c daemon/base/siphash.h \
	daemon/base/timers.c daemon/base/timers.h \
	daemon/commands/attach.c daemon/commands/attach.h \
	daemon/commands/command.c daemon/commands/command.h \
	daemon/commands/conflict.c daemon/commands/conflict.h \
	daemon/commands/core.c daemon/commands/core.h \
	daemon/commands/dispatch.c daemon/commands/dispatch.h \
	daemon/commands/elastic_join.c \
	daemon/commands/expire.c daemon/commands/expire.h \
	daemon/commands/hang.c daemon/commands/hang.h \
	daemon/commands/history.c \
	daemon/commands/job_create.c \
	daemon/commands/jobs.c \
	daemon/commands/join.c \
	daemon/commands/keys.c \
	daemon/commands/launches.c \
	daemon/commands/queues.c \
	daemon/commands/reports.c \
	daemon/commands/rounds.c \
	daemon/commands/run_state.c daemon/commands/run_state.h \
	daemon/commands/session.c \
	daemon/commands/torch_rules.c daemon/commands/torch_rules.h \
	daemon/commands/waits.c \
	daemon/core/access.c daemon/core/access.h \
	daemon/core/client.c daemon/core/client.h \
	daemon/core/counter.c daemon/core/counter.h \
	daemon/core/early_lookup.c daemon/core/early_lookup.h \
	daemon/core/elastic.c daemon/core/elastic.h \
	daemon/core/elastic_decision.c daemon/core/elastic_decision.h \
	daemon/core/events.c daemon/core/events.h \
	daemon/core/failure.c daemon/core/failure.h \
	daemon/core/group.c daemon/core/group.h \
	daemon/core/group_failure.c daemon/core/group_failure.h \
	daemon/core/history.c daemon/core/history.h \
	daemon/core/job.c daemon/core/job.h \
	daemon/core/key_wait.c daemon/core/key_wait.h \
	daemon/core/keyspace.c daemon/core/keyspace.h \
	daemon/core/launch.c daemon/core/launch.h \
	daemon/core/limits.h \
	daemon/core/liveness.c daemon/core/liveness.h \
	daemon/core/lost_processes.c daemon/core/lost_processes.h \
	daemon/core/owner.c daemon/core/owner.h \
	daemon/core/rank_reports.c daemon/core/rank_reports.h \
	daemon/core/round.c daemon/core/round.h \
	daemon/core/split.c daemon/core/split.h \
	daemon/core/state.c daemon/core/state.h \
	daemon/core/teardown.c daemon/core/teardown.h \
	daemon/core/torch_reply_cache.c daemon/core/torch_reply_cache.h \
	daemon/core/torch_run.c daemon/core/torch_run.h \
	daemon/core/waiter.c daemon/core/waiter.h \
	daemon/core/watch_set.c daemon/core/watch_set.h \
	daemon/embedded.c daemon/embedded.h \
	daemon/net/connection.c daemon/net/connection.h \
	daemon/net/credentials.c daemon/net/credentials.h \
	daemon/net/fair_queue.c daemon/net/fair_queue.h \
	daemon/net/hang_watch.c daemon/net/hang_watch.h \
	daemon/net/listener.c daemon/net/listener.h \
	daemon/net/loop.c daemon/net/loop.h \
	daemon/net/own_delay.c daemon/net/own_delay.h \
	daemon/net/peer.c daemon/net/peer.h \
	daemon/net/relay.c daemon/net/relay.h \
	daemon/net/sendfile_cache.c daemon/net/sendfile_cache.h \
	daemon/net/socket.c daemon/net/socket.h \
	daemon/net/stream.c daemon/net/stream.h \
	daemon/net/sync_wait.c daemon/net/sync_wait.h \
	daemon/net/tls.c daemon/net/tls.h \
	daemon/net/torch_ports.c daemon/net/torch_ports.h \
	daemon/proto/channel.c daemon/proto/channel.h \
	daemon/proto/native.c daemon/proto/native.h \
	daemon/proto/output.c daemon/proto/output.h \
	daemon/proto/partial_request.c daemon/proto/partial_request.h \
	daemon/proto/torch.c daemon/proto/torch.h \
	daemon/report/diagnosis.c daemon/report/diagnosis.h \
	daemon/report/event_report.c daemon/report/event_report.h \
	daemon/report/job_report.c daemon/report/job_report.h \
	daemon/report/json.c daemon/report/json.h \
	daemon/report/launch_report.c daemon/report/launch_report.h \
	daemon/report/rank_pages.c daemon/report/rank_pages.h \
	daemon/service.c daemon/service.h \
	daemon/settings.c daemon/settings.h
daemon_libdaemon_la_LIBADD = diagnosis/libdiagnosis.la common/libtls.la $(LIBEVENT_LIBS) $(JANSSON_LIBS)

DAEMON_LIBS = daemon/libdaemon.la common/libcommon.la common/liberror.la

# What rdzvd has and the embedded daemon does not.
noinst_LTLIBRARIES += daemon/libmain.la
daemon_libmain_la_SOURCES = \
	daemon/main/config.c daemon/main/config.h \
	daemon/main/config_file.c daemon/main/config_file.h \
	daemon/main/flags.c daemon/main/flags.h \
	daemon/main/http.c daemon/main/http.h \
	daemon/main/log_output.c daemon/main/log_output.h \
	daemon/main/metrics.c daemon/main/metrics.h \
	daemon/main/overrides.c daemon/main/overrides.h \
	daemon/main/standby.c daemon/main/standby.h \
	daemon/main/standby_checks.c daemon/main/standby_checks.h \
	daemon/main/systemd.c daemon/main/systemd.h
daemon_libmain_la_LIBADD = common/libstderr.la $(RDZVD_LIBS)

noinst_LTLIBRARIES += daemon/libjournal.la
daemon_libjournal_la_SOURCES = \
	daemon/journal/archive.c daemon/journal/archive.h \
	daemon/journal/blocks.c daemon/journal/blocks.h \
	daemon/journal/commit_delay.h \
	daemon/journal/compactor.c daemon/journal/compactor.h \
	daemon/journal/disk_space.c daemon/journal/disk_space.h \
	daemon/journal/journal.c daemon/journal/journal.h \
	daemon/journal/recover.c daemon/journal/recover.h \
	daemon/journal/replay.c daemon/journal/replay.h \
	daemon/journal/restore.c daemon/journal/restore.h \
	daemon/journal/shared_dir.c daemon/journal/shared_dir.h \
	daemon/journal/snapshot.c daemon/journal/snapshot.h \
	daemon/journal/snapshot_groups.c daemon/journal/snapshot_groups.h \
	daemon/journal/snapshot_history.c daemon/journal/snapshot_history.h \
	daemon/journal/snapshot_launches.c daemon/journal/snapshot_launches.h \
	daemon/journal/snapshot_torch.c daemon/journal/snapshot_torch.h \
	daemon/journal/state_dir.c daemon/journal/state_dir.h \
	daemon/journal/syncer.c daemon/journal/syncer.h \
	daemon/journal/term.c daemon/journal/term.h \
	daemon/upgrade/handover.c daemon/upgrade/handover.h \
	daemon/upgrade/upgrade.c daemon/upgrade/upgrade.h
daemon_libjournal_la_LIBADD = $(ZLIB_LIBS)

sbin_PROGRAMS += daemon/rdzvd
daemon_rdzvd_SOURCES = \
	daemon/main/main.c daemon/main/rdzvd.h \
	daemon/main/roles.c daemon/main/roles.h \
	daemon/main/signals.c daemon/main/signals.h
daemon_rdzvd_LDADD = daemon/libmain.la daemon/libjournal.la $(DAEMON_LIBS)

lib_LTLIBRARIES += daemon/librdzv-server.la
daemon_librdzv_server_la_SOURCES =
daemon_librdzv_server_la_LIBADD = $(DAEMON_LIBS)
daemon_librdzv_server_la_LDFLAGS = -version-info 0:0:0 \
	-Wl,--version-script=$(srcdir)/daemon/librdzv-server.sym
EXTRA_daemon_librdzv_server_la_DEPENDENCIES = daemon/librdzv-server.sym
EXTRA_DIST += daemon/librdzv-server.sym
pkginclude_HEADERS += include/rdzv/server.h
pkgconfig_DATA += daemon/rdzv-server.pc
