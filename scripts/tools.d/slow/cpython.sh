# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.
# CPython's own tests. Debian 12 packages them without test_sqlite3, so they are Debian 13's, for an
# interpreter of the same version.
unpacked cpython-tests trixie libpython3.13-testsuite libpython3.13-stdlib
if stale cpython 3.13.5; then
    micromamba create -qy -p "$tools/cpython" -c conda-forge python=3.13.5
    cp -aT "$tools/cpython-tests/usr/lib/python3.13/test" "$tools/cpython/lib/python3.13/test"
    echo 3.13.5 >"$tools/cpython/.installed"
fi
