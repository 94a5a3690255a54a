# SPDX-License-Identifier: MIT
# RDZV_COMPILER_FLAGS sets RDZV_CFLAGS, so that CFLAGS stays the user's.
AC_DEFUN([RDZV_COMPILER_FLAGS], [
    RDZV_CFLAGS="-std=gnu11 -pthread -fvisibility=hidden -Wall -Wextra -Wshadow -Wformat=2 -Wvla"
    RDZV_CFLAGS="$RDZV_CFLAGS -Wstrict-prototypes -Wmissing-prototypes -Wundef -Wwrite-strings"

    AC_ARG_ENABLE([werror],
        [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
    AS_IF([test "$enable_werror" = yes], [RDZV_CFLAGS="$RDZV_CFLAGS -Werror"])

    AC_ARG_ENABLE([sanitizers],
        [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST])])
    AS_CASE([$enable_sanitizers],
        [""|no], [],
        [yes], [AC_MSG_ERROR([--enable-sanitizers needs a list, such as address,undefined])],
        [RDZV_CFLAGS="$RDZV_CFLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all"
         RDZV_CFLAGS="$RDZV_CFLAGS -fno-omit-frame-pointer"])
    AC_SUBST([RDZV_CFLAGS])
])
