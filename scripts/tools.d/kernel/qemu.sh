# shellcheck shell=bash
debian qemu-system-x86_64:qemu-system-x86 /usr/share/doc/busybox-static:busybox-static cpio:cpio depmod:kmod \
    jq:jq mke2fs:e2fsprogs xz:xz-utils
