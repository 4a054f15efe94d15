# shellcheck shell=bash disable=SC2154
debian /usr/lib/cni/ptp:containernetworking-plugins ip:iproute2
from_conda runc runc=1.4.1
# A pod's user namespace needs containerd 2, which Debian 13 lacks. The package is unpacked, never installed.
if stale containerd forky; then
    (
        rm -rf "$tools/containerd"
        mkdir -p "$tools/containerd/lists/partial"
        cd "$tools/containerd" || exit
        echo "deb http://deb.debian.org/debian forky main" >sources.list
        apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
        "${apt[@]}" update
        "${apt[@]}" download containerd
        dpkg-deb -x containerd_*.deb .
        rm -rf lists ./*.bin ./*.deb
        echo forky >.installed
    )
fi
