#!/bin/bash
# What settling costs: applying a staged run against the size of the tree and of the change, and a
# live run's snapshots against one `find` that stats the tree.
# SIZES lists the trees, in files; ROUNDS is the number of timings behind each median.
set -euo pipefail
blindado=$(realpath "${BLINDADO:-target/release/blindado}")
read -ra sizes <<<"${SIZES:-1000 50000 500000}"
rounds=${ROUNDS:-7}
scratch=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
trap 'rm -rf "$scratch"' EXIT

owner() { env -i PATH=/usr/bin:/bin HOME="$scratch/home" "$@" </dev/null; }

# clock NAME COMMAND...: adds the command's milliseconds to the timings of NAME.
clock() {
    local name=$1 start=${EPOCHREALTIME/[.,]/}
    shift
    owner "$@" >/dev/null 2>"$scratch/errors" || { cat "$scratch/errors" >&2; exit 1; }
    echo $((${EPOCHREALTIME/[.,]/} - start)) | awk '{ print $1 / 1000 }' >>"$scratch/timings/$name"
}

median() { sort -g "$scratch/timings/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }

# row LABEL MILLISECONDS [BASELINE_MILLISECONDS BASELINE_LABEL]
row() {
    awk -v label="$1" -v ms="$2" -v base="${3:-}" -v name="${4:-}" 'BEGIN {
        printf "  %-42s %9.1f ms", label, ms
        if (base != "") printf "  %5.2f x %s", ms / base, name
        print ""
    }'
}

make_tree() {
    python3 - "$1" <<'PY'
import os, sys
for n in range(int(sys.argv[1])):
    folder = f"src/{n // 1000}/{n // 20 % 50}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{n}.c", "w") as file:
        file.write(f"int value_{n};\n" * 20)
PY
}

declare -A smallest
for size in "${sizes[@]}"; do
    rm -rf "${scratch:?}/home" "$scratch/timings"
    mkdir -p "$scratch/home/project" "$scratch/timings"
    cd "$scratch/home/project"
    make_tree "$size"
    sync
    echo "$size files"

    for changed in 10 1000; do
        edit="find src/0 -type f | head -$changed | while read -r file; do echo \$0 >>\"\$file\"; done"
        for round in $(seq "$rounds"); do
            owner "$blindado" run -q --staged --review -- sh -c "$edit" "$round" 2>/dev/null
            clock "apply$changed" "$blindado" apply
        done
        : "${smallest[$changed]:=$(median "apply$changed")}"
        row "apply, $changed files changed" "$(median "apply$changed")" "${smallest[$changed]}" "the smallest tree"
    done

    clock first "$blindado" run -q --live --snapshot all -- true
    for _ in $(seq "$rounds"); do
        clock find find . -printf '%s %T@\n'
        clock staged "$blindado" run -q --staged -- true
        clock live "$blindado" run -q --live -- true
        date +%N >edited
        clock edited "$blindado" run -q --live -- true
    done
    # A live run scans twice, before and after; all else it shares with a staged one.
    snapshot=$(awk -v live="$(median live)" -v staged="$(median staged)" 'BEGIN { print (live - staged) / 2 }')
    row "find, with a stat of each file" "$(median find)"
    row "first live run, which copies everything" "$(median first)" "$(median find)" find
    row "repeat live run, whole" "$(median live)" "$(median find)" find
    row "repeat live run after one edit, whole" "$(median edited)" "$(median find)" find
    row "repeat snapshot: (live - staged) / 2" "$snapshot" "$(median find)" find
done
