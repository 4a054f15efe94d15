# shellcheck shell=bash
# The profile is written for AppArmor 4, which Debian has from version 13.
unpacked apparmor trixie apparmor libc6 libstdc++6 libgcc-s1 libzstd1
