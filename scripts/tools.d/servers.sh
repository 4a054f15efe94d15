# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.

# unpacked NAME SUITE PACKAGE[:ARCHITECTURE]...: Debian packages, unpacked and not installed, so that
# no daemon, account or setuid program comes to this machine. SUITE is `.` for the machine's own.
unpacked() {
    stale "$@" || return 0
    local work package mirror apt
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial" "$work/root"
    apt=(apt-get -qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    [[ $* != *:arm64* ]] || apt+=(-o APT::Architectures::=arm64)
    if [ "$2" != . ]; then
        # shellcheck disable=SC2016 # The variable is apt's.
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$work/sources.list"
        apt+=(-o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/none")
    fi
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download "${@:3}")
    for package in "$work"/*.deb; do
        dpkg-deb --extract "$package" "$work/root"
    done
    find "$work/root" -type f -perm /6000 -exec chmod ug-s {} +
    echo "${*:2}" >"$work/root/.installed"
    rm -rf "${tools:?}/$1"
    mv "$work/root" "$tools/$1"
    rm -rf "$work"
}

debian jq:jq systemd-analyze:systemd man:man-db dpkg-shlibdeps:dpkg-dev
unpacked servers . cron uidmap
