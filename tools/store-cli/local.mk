# SPDX-License-Identifier: MIT

bin_PROGRAMS += tools/store-cli/store-cli
tools_store_cli_store_cli_SOURCES = \
	tools/store-cli/arguments.c tools/store-cli/arguments.h \
	tools/store-cli/cli.h \
	tools/store-cli/commands.c tools/store-cli/commands.h \
	tools/store-cli/connection.c tools/store-cli/connection.h \
	tools/store-cli/exports.c tools/store-cli/exports.h \
	tools/store-cli/history.c tools/store-cli/history.h \
	tools/store-cli/hosts.c tools/store-cli/hosts.h \
	tools/store-cli/job_text.c tools/store-cli/job_text.h \
	tools/store-cli/jobs.c \
	tools/store-cli/keygen.c \
	tools/store-cli/launches.c tools/store-cli/launches.h \
	tools/store-cli/layout.c tools/store-cli/layout.h \
	tools/store-cli/listing.c tools/store-cli/listing.h \
	tools/store-cli/locate.c \
	tools/store-cli/main.c \
	tools/store-cli/render.c tools/store-cli/render.h \
	tools/store-cli/show.c \
	tools/store-cli/since.c tools/store-cli/since.h \
	tools/store-cli/store.c \
	tools/store-cli/watch.c tools/store-cli/watch.h
tools_store_cli_store_cli_LDADD = tools/diagnose/libdiagnose.la diagnosis/libdiagnosis.la \
	client/libclient.la common/libcommon.la common/liberror.la $(JANSSON_LIBS)

dist_bashcompletion_DATA += tools/store-cli/completion/store-cli
