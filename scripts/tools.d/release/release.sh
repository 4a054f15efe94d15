# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.
# Debian 12's current Rust, with its library and a C compiler for aarch64.
unpacked aarch64 . rustc-web libstd-rust-web-1.96 libstd-rust-web-dev libstd-rust-web-dev:arm64 libllvm22 libz3-4 \
    gcc-12-aarch64-linux-gnu cpp-12-aarch64-linux-gnu binutils-aarch64-linux-gnu libgcc-12-dev-arm64-cross \
    libc6-dev-arm64-cross linux-libc-dev-arm64-cross
if stale deny 0.19.0; then
    micromamba create -q -y -p "$tools/deny" -c conda-forge cargo-deny=0.19.0
    echo 0.19.0 >"$tools/deny/.installed"
fi
# packaging/check runs the slow tests of tests/servers.
# shellcheck source=/dev/null
. scripts/tools.d/slow/servers.sh
