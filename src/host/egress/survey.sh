#!/bin/sh
# Runs in a cage of its own, with a push's pack on stdin. Prints the ids of the commits in the pack,
# an empty line, and then the commits around the push, and the trees that they change, as
# `git cat-file --batch` prints them.
# Nothing that it prints is believed until it has been hashed again.
set -eu
git init --quiet --bare --template= --object-format="$FORMAT" /tmp/survey
cd /tmp/survey
export GIT_DIR=/tmp/survey
cp /run/push/alternates objects/info/alternates
git config core.commitGraph false
git config core.multiPackIndex false

pack=$(git index-pack --stdin --fix-thin --threads=1)
git show-index --object-format="$FORMAT" <"objects/pack/pack-${pack#pack?}.idx" | cut -d' ' -f2 |
    git cat-file --buffer --batch-check='%(objecttype) %(objectname)' |
    sed -n 's/^commit //p' | head -n "$LIMIT" >sent
cat sent
echo

[ ! -s /run/push/shallow ] || cp /run/push/shallow shallow
# A walk that breaks off still gives what it has found.
git rev-list --ignore-missing --max-count="$LIMIT" --stdin </run/push/tips >around || true
# The trees tell which files the push changes: in each commit that it sends, and from each old tip to its new one.
head -n 2000 sent | cat - /run/push/moves >pairs
{
    tr ' ' '\n' <pairs | sed 's/$/^{tree}/;p;s/\^{tree}$/^^{tree}/;p;s/\^^{tree}$/^2^{tree}/'
    git diff-tree --stdin -m --root -t --no-commit-id <pairs | awk '$1 == ":040000" { print $3 } $2 == "040000" { print $4 }'
} >trees || true
sort -u /run/push/tips sent around trees | git cat-file --buffer --batch
