# SPDX-License-Identifier: MIT

# The tests link these too.
rdzv_run_parser_sources = \
	tools/rdzv-run/flags.c tools/rdzv-run/flags.h \
	tools/rdzv-run/help.c tools/rdzv-run/help.h \
	tools/rdzv-run/options.c tools/rdzv-run/options.h \
	tools/rdzv-run/options_nodes.c tools/rdzv-run/options_output.c \
	tools/rdzv-run/options_parts.h tools/rdzv-run/options_program.c \
	tools/rdzv-run/options_torchrun.c \
	tools/rdzv-run/values.c tools/rdzv-run/values.h
rdzv_run_output_sources = \
	tools/rdzv-run/output.c tools/rdzv-run/output.h \
	tools/rdzv-run/output/capture.c tools/rdzv-run/output/capture.h \
	tools/rdzv-run/output/clean.c tools/rdzv-run/output/clean.h \
	tools/rdzv-run/output/console.c tools/rdzv-run/output/console.h \
	tools/rdzv-run/output/copier.c tools/rdzv-run/output/copier.h \
	tools/rdzv-run/output/error_file.c tools/rdzv-run/output/error_file.h \
	tools/rdzv-run/output/folder.c tools/rdzv-run/output/folder.h \
	tools/rdzv-run/output/logfile.c tools/rdzv-run/output/logfile.h \
	tools/rdzv-run/output/plan.c tools/rdzv-run/output/plan.h \
	tools/rdzv-run/output/printer.c tools/rdzv-run/output/printer.h \
	tools/rdzv-run/output/tail.c tools/rdzv-run/output/tail.h

bin_PROGRAMS += tools/rdzv-run/rdzv-run
tools_rdzv_run_rdzv_run_SOURCES = $(rdzv_run_parser_sources) $(rdzv_run_output_sources) \
	tools/rdzv-run/agreement.c tools/rdzv-run/agreement.h \
	tools/rdzv-run/attempt.c tools/rdzv-run/attempt.h \
	tools/rdzv-run/attempt_job.c tools/rdzv-run/attempt_job.h \
	tools/rdzv-run/binding.c tools/rdzv-run/binding.h \
	tools/rdzv-run/cause.c tools/rdzv-run/cause.h \
	tools/rdzv-run/culprit.h \
	tools/rdzv-run/daemon.c tools/rdzv-run/daemon.h \
	tools/rdzv-run/descendants.c tools/rdzv-run/descendants.h \
	tools/rdzv-run/devices.c tools/rdzv-run/devices.h \
	tools/rdzv-run/embedded.c tools/rdzv-run/embedded.h \
	tools/rdzv-run/environment.c tools/rdzv-run/environment.h \
	tools/rdzv-run/failures.c tools/rdzv-run/failures.h \
	tools/rdzv-run/gpus.c tools/rdzv-run/gpus.h \
	tools/rdzv-run/handshake.c tools/rdzv-run/handshake.h \
	tools/rdzv-run/hang.c tools/rdzv-run/hang.h \
	tools/rdzv-run/health.c tools/rdzv-run/health.h \
	tools/rdzv-run/inherited.c tools/rdzv-run/inherited.h \
	tools/rdzv-run/keeper.c tools/rdzv-run/keeper.h \
	tools/rdzv-run/launch.c tools/rdzv-run/launch.h \
	tools/rdzv-run/launchers_join.c tools/rdzv-run/launchers_join.h \
	tools/rdzv-run/macro.h \
	tools/rdzv-run/main.c \
	tools/rdzv-run/master_address.c tools/rdzv-run/master_address.h \
	tools/rdzv-run/nodes.c tools/rdzv-run/nodes.h \
	tools/rdzv-run/outcome.c tools/rdzv-run/outcome.h \
	tools/rdzv-run/placement.c tools/rdzv-run/placement.h \
	tools/rdzv-run/probe.c tools/rdzv-run/probe.h \
	tools/rdzv-run/ranks.c tools/rdzv-run/ranks.h \
	tools/rdzv-run/registration.c tools/rdzv-run/registration.h \
	tools/rdzv-run/relay.c tools/rdzv-run/relay.h \
	tools/rdzv-run/relay_port.c tools/rdzv-run/relay_port.h \
	tools/rdzv-run/reminder.c tools/rdzv-run/reminder.h \
	tools/rdzv-run/report.c tools/rdzv-run/report.h \
	tools/rdzv-run/route.c tools/rdzv-run/route.h \
	tools/rdzv-run/serving.c tools/rdzv-run/serving.h \
	tools/rdzv-run/signals.c tools/rdzv-run/signals.h
tools_rdzv_run_rdzv_run_LDADD = tools/diagnose/libdiagnose.la diagnosis/libdiagnosis.la \
	inspect/libinspect.la daemon/libdaemon.la client/libclient.la \
	common/libstderr.la common/libcommon.la common/liberror.la $(HWLOC_LIBS) $(JANSSON_LIBS)

dist_bashcompletion_DATA += tools/rdzv-run/completion/rdzv-run

# rdzv-run looks for the relay beside itself, in the build tree too.
EXTRA_tools_rdzv_run_rdzv_run_DEPENDENCIES = tools/rdzv-run/rdzv-relay
CLEANFILES += tools/rdzv-run/rdzv-relay
tools/rdzv-run/rdzv-relay: relay/rdzv-relay$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && ln -sf ../../relay/rdzv-relay$(EXEEXT) $@
