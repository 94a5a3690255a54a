# SPDX-License-Identifier: MIT

# On the static client, since librdzv does not export what only launchers need.
check_PROGRAMS += tests/integration/test_launches
TESTS += tests/integration/test_launches
tests_integration_test_launches_SOURCES = \
	tests/integration/client/fixture.c \
	tests/integration/launches/cases.h \
	tests/integration/launches/elastic.c \
	tests/integration/launches/main.c \
	tests/integration/launches/records.c
tests_integration_test_launches_LDADD = tests/lib/libsuite.la client/libclient.la \
	common/libcommon.la common/liberror.la $(JANSSON_LIBS)

check_PROGRAMS += tests/integration/launches/registrar
tests_integration_launches_registrar_SOURCES = tests/integration/launches/registrar.c \
	tools/rdzv-run/registration.c
tests_integration_launches_registrar_LDADD = inspect/libinspect.la client/libclient.la \
	common/libcommon.la common/liberror.la
