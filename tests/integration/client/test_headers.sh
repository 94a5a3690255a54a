#!/bin/sh
# SPDX-License-Identifier: MIT
# Each library exports exactly what its header declares, and each header stands alone in C and C++.
set -eu

include=${RDZV_TEST_SRCDIR:-.}/include

check_exports() {
    declared=$(sed -n 's/^RDZV_API [^(]*\(rdzv_[a-z_]*\)(.*/\1/p' "$include/rdzv/$1" | sort)
    exported=$(nm -D --defined-only "${RDZV_TEST_BUILDDIR:-.}/$2" |
        sed -n '/@@RDZV_PRIVATE/d; s/.* \(.*\)@@.*/\1/p' | sort)
    if [ -z "$declared" ] || [ "$declared" != "$exported" ]; then
        echo "declared in $1 or exported by $2, but not both:" >&2
        printf '%s\n' "$declared" "$exported" | sort | uniq -u >&2
        exit 1
    fi
}

check_exports rdzv.h client/.libs/librdzv.so
check_exports coll.h collectives/.libs/librdzv-coll.so
check_exports server.h daemon/.libs/librdzv-server.so

# A program that includes one header, and uses each of its initialisers.
program() {
    echo "#include <rdzv/${1##*/}>"
    echo 'int main(void) { size_t total = 0;'
    sed -n 's/^#define \(RDZV_[A-Z_]*\) RDZV_OPTIONS_INIT_(\(.*\))/{ struct \2 o = \1; total += o.size; }/p' "$1"
    echo 'return total == 0; }'
}

check_headers() {
    for header in "$include"/rdzv/*.h; do
        program "$header" | "$@" -Wall -Wextra -Wpedantic -Werror -I"$include" -fsyntax-only -
    done
}

check_headers cc -x c -std=c99
if ! command -v c++ >/dev/null; then
    echo "no C++ compiler, so the headers were checked only as C" >&2
    exit 77
fi
check_headers c++ -x c++ -std=c++11
