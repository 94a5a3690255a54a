# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2034 # Its variables are for the scripts that source it.
# What the scripts and .ci/run share: the packages, the build and the test run.
# They source it, and it moves them to the top of the source tree.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Where scripts/demo and scripts/test build.
readonly default_build=build/default

# Where .ci/run installs PyTorch, and where scripts/test looks for it first.
readonly pytorch_folder=build/pytorch

# The Debian packages that the build and its tests need.
mapfile -t build_needs < <(
    echo build-essential
    sed -n '/^Build-Depends-Arch:/,/^[^ ]/s/^ \([^ ,]*\).*/\1/p' debian/control
)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

# quietly COMMAND... shows the command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    if ((status != 0)); then
        printf '%s\n' "$output" >&2
    fi
    return "$status"
}

# install_missing PACKAGE... installs Debian packages. Where it cannot, it names them and goes on:
# what they provide may have come from elsewhere, and configure will tell.
install_missing() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qy)
    command -v apt-get >/dev/null || return 0
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    say "Installing ${missing[*]}"
    # One broken source fails the update, yet the lists that are needed may be fine.
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install --no-install-recommends "${missing[@]}" ||
        say "Going on without them. If that fails, run as root: apt-get install ${missing[*]}"
}

# install_conda FOLDER PACKAGE... A second call waits for the first, and tries again if that failed.
install_conda() (
    local folder=$1
    shift
    mkdir -p build
    exec 9>"$folder.lock"
    flock 9
    [[ $(cat "$folder/packages" 2>&1) != "$*" ]] || exit 0
    command -v micromamba >/dev/null || die "$* come from conda-forge: put micromamba in PATH"
    rm -rf "$folder"
    # Python compiles the few modules that are imported, and caches them.
    quietly micromamba create -y --no-pyc -p "$PWD/$folder" --override-channels -c conda-forge "$@"
    echo "$*" >"$folder/packages"
)

# install_pypi FOLDER PACKAGE... does the same with pip, in the environment that FOLDER holds.
install_pypi() (
    local folder=$1
    shift
    exec 9>"$folder.lock"
    flock 9
    [[ $(cat "$folder/pypi-packages" 2>&1) != "$*" ]] || exit 0
    quietly "$folder/bin/python" -m pip install --no-compile "$@"
    echo "$*" >"$folder/pypi-packages"
)

# configure FOLDER [ARGUMENT]... Without arguments, a folder keeps the configuration that it has.
configure() {
    local folder=$1 source
    shift
    if [[ ! -f Makefile.in || configure.ac -nt configure ]]; then
        quietly autoreconf --install
    fi
    if [[ -f $folder/Makefile && ($# -eq 0 || $(cat "$folder/arguments" 2>&1) == "$*") ]]; then
        return
    fi
    # make would keep objects that were compiled with other flags.
    rm -rf "$folder"
    mkdir -p "$folder"
    # A relative path works even where the tree's own has a space in it.
    source=$(realpath --relative-to="$folder" .)
    (cd "$folder" && quietly "$source/configure" "$@" && printf '%s\n' "$*" >arguments)
}

# build FOLDER [TARGET]...
build() {
    say "Building in $1"
    quietly make -s -j"$(nproc)" -C "$@"
}

# tally FOLDER sums the results that Automake has recorded there.
tally() {
    local results
    results=$(find "$1" -name '*.trs' -exec cat {} +)
    echo "$(grep -c '^:test-result: PASS' <<<"$results") passed," \
        "$(grep -cE '^:test-result: (FAIL|ERROR)' <<<"$results") failed," \
        "$(grep -c '^:test-result: SKIP' <<<"$results") skipped"
}

# Twice the cores, because most suites mostly wait.
test_jobs() {
    echo $((2 * $(nproc)))
}

# run_suites FOLDER [MAKE ARGUMENT]... runs what has been built. It names every test that did not
# pass, and shows the logs of failures.
run_suites() {
    make -s -j"$(test_jobs)" -C "$@" check VERBOSE=1 2>&1 |
        sed -uE '/^(PASS: |# [A-Z]+: |====|Testsuite summary)/d'
}

# run_tests FOLDER [MAKE ARGUMENT]... builds first, and ends with "N passed, N failed, N skipped".
run_tests() {
    local status=0
    build "$1" check TESTS=
    find "$1" -name '*.trs' -delete
    say "Testing"
    run_suites "$@" || status=1
    tally "$1"
    return "$status"
}

# run_python_tests FOLDER ENVIRONMENT SUITE runs tests/SUITE in an environment that has the package.
run_python_tests() {
    local bin=$PWD/$2/bin
    say "Testing tests/$3"
    PATH=$bin:$PATH run_suites "$1" TESTS="tests/$3/run.py" PY_LOG_COMPILER="'$bin/python'"
}
