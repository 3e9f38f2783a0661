#!/bin/bash
# Builds the guest's root, root.img, in the current directory, from the Debian mirror in MIRROR.
set -euo pipefail
mmdebstrap --variant=apt --architectures=amd64 \
  --include=systemd-sysv,dbus,udev,kmod,procps,e2fsprogs,xfsprogs,nfs-kernel-server,nfs-common,netbase,busybox \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  bookworm tree "deb $MIRROR bookworm main"
echo lab >tree/etc/hostname
echo '127.0.0.1 localhost lab' >tree/etc/hosts
: >tree/etc/resolv.conf
# A test that wants the NFS server starts it. Timers would only disturb.
find tree/etc/systemd/system -type l \( -name 'nfs-server.*' -o -name 'nfs-blkmap.*' -o -name '*.timer' -o -name 'e2scrub*' \) -delete
mkfs.ext4 -q -E lazy_itable_init=0 -d tree root.img 8G
rm -rf --one-file-system tree
