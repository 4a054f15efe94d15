# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.
# The last release, which tests/release compares the present build with.

# released COMMIT: a debug build of that commit, as target/tools/released/blindado.
released() {
    stale released "$1" || return 0
    if ! git cat-file -e "$1^{commit}" 2>/dev/null; then
        echo "This checkout lacks the last release, commit $1, so tests/release will fail." >&2
        echo "Use a full clone, or run \`git fetch --unshallow\` in a shallow one." >&2
        return 0
    fi
    local work=$tools/released/work
    rm -rf "${tools:?}/released"
    mkdir -p "$work"
    git archive "$1" | tar -x -C "$work"
    # Both builds keep their intermediate files in target/, so a dependency is compiled once. That
    # takes equal features, and the present build turns on one more of libc's.
    CARGO_BUILD_BUILD_DIR=$PWD/target CARGO_INCREMENTAL=0 cargo build --locked --features libc/extra_traits \
        --manifest-path "$work/Cargo.toml" --target-dir "$work/target"
    install -m 755 "$work/target/debug/blindado" "$tools/released/blindado"
    rm -rf "$work"
    echo "$1" >"$tools/released/.installed"
}

released 96d4156f946b8840250dbacd58851349bc6324ab
