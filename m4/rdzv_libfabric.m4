# SPDX-License-Identifier: MIT
# Finds libfabric's headers. The library is loaded at run time, so nothing links with it.
AC_DEFUN([RDZV_LIBFABRIC], [
AC_ARG_WITH([libfabric],
    [AS_HELP_STRING([--without-libfabric], [keep collectives on host memory within one node])],
    [], [with_libfabric=check])
have_libfabric=no
AS_CASE([$with_libfabric],
    [no], [],
    [yes|check], [PKG_CHECK_MODULES([LIBFABRIC], [libfabric >= 1.5], [have_libfabric=yes], [:])],
    [AC_MSG_ERROR([--with-libfabric takes no folder: add its own to PKG_CONFIG_PATH])])
AS_IF([test "$have_libfabric" = yes],
    [AC_DEFINE([HAVE_LIBFABRIC], [1], [Define if host memory can span nodes.])
     PKG_CHECK_VAR([LIBFABRIC_LIBDIR], [libfabric], [libdir])
     AC_DEFINE_UNQUOTED([LIBFABRIC_FOLDER], ["$LIBFABRIC_LIBDIR"], [Where the tests find libfabric.])
     libfabric_summary=yes],
    [test "$with_libfabric" = yes],
    [AC_MSG_ERROR([libfabric 1.5 or later was not found (Debian: libfabric-dev)])],
    [libfabric_summary='no, so collectives on host memory stay within one node'])
AM_CONDITIONAL([HAVE_LIBFABRIC], [test "$have_libfabric" = yes])
])
