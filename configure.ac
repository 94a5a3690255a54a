# SPDX-License-Identifier: MIT
AC_PREREQ([2.69])
AC_INIT([rdzv], [0.2.0])
AC_CONFIG_SRCDIR([include/rdzv/rdzv.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AM_MAINTAINER_MODE([enable])
AC_REQUIRE_AUX_FILE([tap-driver.sh])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
LT_INIT([disable-static])
AC_CHECK_TOOL([OBJCOPY], [objcopy], [objcopy])
AM_CONDITIONAL([HAVE_STATIC], [test "$enable_static" = yes])
RDZV_COMPILER_FLAGS

# A library of its own before glibc 2.34.
AC_SEARCH_LIBS([dlsym], [dl])

PKG_CHECK_MODULES([LIBEVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([OPENSSL], [openssl >= 3])
PKG_CHECK_MODULES([ZLIB], [zlib >= 1.2.9])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.1])
PKG_CHECK_MODULES([RDZVD], [libevent_extra libsystemd])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

# Only the benchmarks' peer.
PKG_CHECK_MODULES([OPENMPI], [ompi-c], [have_openmpi=yes], [have_openmpi=no])
AM_CONDITIONAL([HAVE_OPENMPI], [test "$have_openmpi" = yes])

AC_PATH_PROG([LOWDOWN], [lowdown], [no])
AM_CONDITIONAL([HAVE_LOWDOWN], [test "$LOWDOWN" != no])

RDZV_CUDA
RDZV_LIBFABRIC

# Not the folder that systemd.pc names, which ignores the prefix.
AC_ARG_WITH([systemdsystemunitdir],
    [AS_HELP_STRING([--with-systemdsystemunitdir=DIR],
        [where to install the units @<:@PREFIX/lib/systemd/system@:>@])],
    [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AS_CASE([$with_systemdsystemunitdir],
    [yes|no], [AC_MSG_ERROR([--with-systemdsystemunitdir needs a folder])])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])

# The loader looks only in the system's folders, so a program must remember any other.
AS_CASE([$prefix],
    [NONE|/|/usr|/usr/local], [],
    [AC_SUBST([PC_RPATH], ['-Wl,-rpath,${libdir} '])])

AC_CONFIG_FILES([
    Makefile
    client/rdzv.pc
    collectives/rdzv-coll.pc
    daemon/rdzv-server.pc
])
AC_OUTPUT

AC_MSG_NOTICE([

    $PACKAGE_STRING
    prefix:          $prefix
    CUDA and NCCL:   $cuda_summary
    libfabric:       $libfabric_summary
    man (lowdown):   $LOWDOWN
    tests (Check):   $have_check
])
