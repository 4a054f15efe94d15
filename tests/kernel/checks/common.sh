# shellcheck shell=bash
# An ordinary user with an empty project, in the guest of scripts/test-kernel.
set -euo pipefail
[ -e /run-suites ] || { echo "This changes the machine, so it runs only under scripts/test-kernel." >&2 && exit 2; }
user=41000
home=$(mktemp -d -p /home)
mkdir "$home/project"
chown -R $user:$user "$home"
cd "$home/project"

blindado() {
    setpriv --reuid $user --regid $user --clear-groups env -i HOME="$home" PATH=/usr/bin /suites/blindado "$@"
}
