#!/bin/sh
# What a policy costs: the built-in profile, and 1,000 more rules in each format.
# Usage: benches/policy.sh [RUNS]
set -eu
runs=${1:-300}
blindado=$(realpath "${BLINDADO:-target/release/blindado}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME="$scratch"
unset XDG_CONFIG_HOME XDG_STATE_HOME
mkdir "$scratch/project"
cd "$scratch/project"

# Each line: the action, a key and its value.
for n in $(seq 250); do
    echo "fs.read path **/private-$n/**"
    echo "fs.write path src/module-$n/*.rs"
    echo "shell.exec command deploy-$n"
    echo "network.request url https://host-$n.example.com/admin/**"
done >rules
awk '{ printf "[[rule]]\nname = \"rule-%d\"\nverdict = \"deny\"\naction = \"%s\"\n%s = \"%s\"\n\n", NR, $1, $2, $3 }' rules >rules.toml
awk '{ printf "deny:\n  name = rule-%d\n  tool = %s\n  %s = %s\n\n", NR, $1, $2, $3 }' rules >rules.policy

# The mean time of a whole process, in microseconds.
measure() {
    start=$(date +%s%N)
    for _ in $(seq "$runs"); do "$@" >/dev/null; done
    echo $((($(date +%s%N) - start) / runs / 1000))
}

report() {
    awk -v name="$1" -v time="$2" -v base="$3" \
        'BEGIN { printf "%-28s %7.2f ms  %+6.2f ms  %5.2fx\n", name, time / 1000, (time - base) / 1000, time / base }'
}

set -- "$blindado" check --action fs.write --resource src/main.rs
bare=$(measure "$blindado" --version)
profile=$(measure "$@")
report "no policy (--version)" "$bare" "$bare"
report "check, built-in profile" "$profile" "$bare"
echo "beside the built-in profile:"
report "1,000 rules in TOML" "$(measure "$@" --policy rules.toml)" "$profile"
report "1,000 rules in blocks" "$(measure "$@" --policy rules.policy)" "$profile"
