# SPDX-License-Identifier: MIT
# RDZV_CUDA finds cuda.h and nccl.h, and sets HAVE_CUDA and CUDA_CPPFLAGS. Only headers are needed:
# the libraries are loaded at run time.

# RDZV_FIND_HEADER(VARIABLE, HEADER, PREFIXES) sets VARIABLE to the first folder that holds HEADER.
AC_DEFUN([RDZV_FIND_HEADER], [
    AC_MSG_CHECKING([for $2])
    $1=
    for rdzv_prefix in $3; do
        AS_IF([test -f "$rdzv_prefix/include/$2"], [$1="$rdzv_prefix/include"; break])
    done
    AC_MSG_RESULT([${$1:-no}])
])

# RDZV_CHECK_CUDA_VERSION sets have_cuda, or says why not in cuda_summary. Before 12.0, cuda.h
# selects the first stream memory operations, which the kernel module refuses by default.
AC_DEFUN([RDZV_CHECK_CUDA_VERSION], [
    AC_MSG_CHECKING([whether cuda.h is from CUDA 12.0 or later])
    AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#include "$cuda_include/cuda.h"
#if CUDA_VERSION < 12000
#error too old
#endif
        ]])],
        [have_cuda=yes],
        [cuda_summary="no ($cuda_include/cuda.h is older than CUDA 12.0; see --with-cuda)"])
    AC_MSG_RESULT([$have_cuda])
])

AC_DEFUN([RDZV_CUDA], [
    AC_ARG_WITH([cuda],
        [AS_HELP_STRING([--with-cuda=DIR], [the CUDA Toolkit @<:@found automatically@:>@])],
        [], [with_cuda=auto])
    AC_ARG_WITH([nccl],
        [AS_HELP_STRING([--with-nccl=DIR], [NCCL @<:@found automatically@:>@])],
        [], [with_nccl=auto])

    have_cuda=no
    cuda_summary="no (turned off)"
    AS_IF([test "$with_cuda" != no && test "$with_nccl" != no], [
        AC_PATH_PROG([NVCC], [nvcc])
        AS_CASE([$with_cuda],
            [yes|auto], [cuda_prefixes="$CUDA_HOME ${NVCC%/bin/nvcc} /usr/local/cuda /usr"],
            [cuda_prefixes=$with_cuda])
        AS_CASE([$with_nccl],
            [yes|auto], [nccl_prefixes="$NCCL_HOME $cuda_prefixes /usr/local /usr"],
            [nccl_prefixes=$with_nccl])
        RDZV_FIND_HEADER([cuda_include], [cuda.h], [$cuda_prefixes])
        RDZV_FIND_HEADER([nccl_include], [nccl.h], [$nccl_prefixes])

        cuda_summary="no (cuda.h or nccl.h not found; see --with-cuda and --with-nccl)"
        AS_IF([test -n "$cuda_include" && test -n "$nccl_include"], [RDZV_CHECK_CUDA_VERSION])
        AS_IF([test "$have_cuda" = no && test "$with_cuda$with_nccl" != autoauto],
              [AC_MSG_ERROR([CUDA: $cuda_summary])])
    ])

    AS_IF([test "$have_cuda" = yes], [
        cuda_summary="yes ($cuda_include/cuda.h, $nccl_include/nccl.h)"
        for rdzv_folder in "$nccl_include" "$cuda_include"; do
            # Naming the compiler's own folder would reorder its search path.
            AS_IF([test "$rdzv_folder" != /usr/include],
                  [CUDA_CPPFLAGS="$CUDA_CPPFLAGS -isystem $rdzv_folder"])
        done
        AC_DEFINE([HAVE_CUDA], [1], [Define if the CUDA and NCCL back ends are built.])
    ])
    AC_SUBST([CUDA_CPPFLAGS])
    AC_SUBST([NCCL_PREFIX], [${nccl_include%/include}])
    AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])
])
