# shellcheck shell=bash
debian mkfs.btrfs:btrfs-progs mkfs.xfs:xfsprogs
