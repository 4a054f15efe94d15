#!/bin/bash
# A whole hook process beside /bin/true, outside a cage and inside one.
# Usage: benches/hook.sh [RUNS]
set -euo pipefail

# median RUNS CALL COMMAND...: microseconds for one process that is given the file CALL.
median() {
    local run start
    for ((run = 0; run < $1; run++)); do
        start=${EPOCHREALTIME/./}
        "${@:3}" <"$2" >/dev/null
        echo $((${EPOCHREALTIME/./} - start))
    done | sort -n | sed -n "$((($1 + 1) / 2))p"
}

# row NAME RUNS CALL COMMAND...
row() {
    awk -v name="$1" -v base="$(median "$runs" "$3" /bin/true)" -v time="$(median "${@:2}")" \
        'BEGIN { printf "  %-26s %8.2f ms  %7.2fx /bin/true (%.2f ms)\n", name, time / 1000, time / base, base / 1000 }'
}

table() {
    row "a read" "$runs" read.json "$1" hook
    row "an everyday command" "$runs" plain.json "$1" hook
    row "a command of 1 MB" 3 large.json "$1" hook
}

runs=${1:-200}
if [ "${2:-}" = caged ]; then
    table /run/blindado/bin/blindado
    exit
fi

blindado=$(realpath "${BLINDADO:-target/release/blindado}")
scratch=$(mktemp -d /var/tmp/blindado-bench-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project"
cp "$0" "$scratch/project/hook.sh"
cd "$scratch/project"
export HOME=$scratch LC_ALL=C
unset XDG_CONFIG_HOME XDG_STATE_HOME CLAUDE_PROJECT_DIR AGENTE_BLINDADO_MODO

call() { printf '{"cwd":"%s","tool_name":"%s","tool_input":{"%s":"%s"}}' "$PWD" "$@"; }
call Read file_path src/main.rs >read.json
call Bash command 'cd src && cargo test 2>&1 | tail -n 20; git status --short' >plain.json
call Bash command "$(printf 'echo line %s; ' {100000..155000})" >large.json
printf '[[rule]]\nname = "r%s"\nverdict = "deny"\naction = "shell.exec"\ncommand = "zap"\n' {1..1000} >rules.toml

echo "outside a cage:"
table "$blindado"
row "with 1,000 more rules" "$runs" plain.json "$blindado" hook --policy rules.toml
echo "inside a cage:"
"$blindado" run -q -- bash hook.sh "$runs" caged
