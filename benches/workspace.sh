#!/bin/bash
# What the views cost in a large repository: `git status` inside against native, and a whole
# start-to-exit of `true` against one native `git status`.
# SIZES lists the repositories, in files; ROUNDS is the number of timings behind each median.
set -euo pipefail
blindado=$(realpath "${BLINDADO:-target/release/blindado}")
read -ra sizes <<<"${SIZES:-50000 500000}"
rounds=${ROUNDS:-11}
scratch=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
trap 'rm -rf "$scratch"' EXIT

owner() { env -i PATH=/usr/bin:/bin HOME="$scratch/home" "$@" </dev/null; }

# median ROUNDS COMMAND...: the command's median milliseconds, after two rounds of warming up.
# It is passed as text, so that it can run inside a cage, where it leaves out the cage's start.
median() {
    local rounds=$1 round start
    shift
    for round in $(seq -1 "$rounds"); do
        start=${EPOCHREALTIME/[.,]/}
        "$@" >/dev/null || exit
        [ "$round" -lt 1 ] || echo $((${EPOCHREALTIME/[.,]/} - start))
    done | sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] / 1000 }'
}
timed=(bash -eo pipefail -c "$(declare -f median); median \"\$@\"" bash "$rounds")

# row LABEL COMMAND...: prints the milliseconds that the command prints, beside $native.
row() {
    local label=$1 ms
    shift
    ms=$(owner "$@")
    awk -v label="$label" -v ms="$ms" -v base="$native" \
        'BEGIN { printf "  %-36s %9.1f ms  %5.2f x native git status\n", label, ms, ms / base }'
}

make_repository() {
    python3 - "$1" <<'PY'
import os, sys
for n in range(int(sys.argv[1])):
    folder = f"src/{n // 1000}/{n // 20 % 50}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{n}.c", "w") as file:
        file.write(f"int value_{n % 100};\n")
PY
    echo .env >.gitignore
    echo "API_TOKEN=not-a-real-one" >.env
    # git reads every file that is as new as its index.
    sleep 1
    owner git init -q -b main
    owner git add -A
    owner git -c user.name=Owner -c user.email=owner@example.com -c gc.auto=0 commit -qm start
    sync
}

for size in "${sizes[@]}"; do
    rm -rf "${scratch:?}/home"
    mkdir -p "$scratch/home/project"
    cd "$scratch/home/project"
    make_repository "$size"
    native=$(owner "${timed[@]}" git status --porcelain)
    echo "$size files; native git status takes $native ms"
    row "start, staged" "${timed[@]}" "$blindado" run -q --staged -- true
    row "start, read-only" "${timed[@]}" "$blindado" run -q -p lector -- true
    # shellcheck disable=SC2016 # the inner shell expands it
    row "start, staged, with no cached walk" "${timed[@]}" \
        sh -c 'rm -f ~/.local/state/blindado/projects/*/walk-*; exec "$0" run -q --staged -- true' "$blindado"
    row "git status, staged, warm" "$blindado" run -q --staged -- "${timed[@]}" git status --porcelain
    row "git status, live" "$blindado" run -q --live --snapshot all -- "${timed[@]}" git status --porcelain
done
