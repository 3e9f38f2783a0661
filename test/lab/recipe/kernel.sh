#!/bin/bash
# Unpacks the stock kernel of the Debian release in SUITE into the current directory, as vmlinux and lib/modules,
# and makes initramfs, a tree with BusyBox and the modules that reach the root. The host's apt state is not touched.
set -euo pipefail
mkdir -p apt/lists/partial apt/cache apt/none
echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $MIRROR $SUITE main" >apt/sources.list
private=(-o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts="$PWD/apt/none"
  -o Dir::State::Lists="$PWD/apt/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD/apt/cache"
  -o Acquire::Languages=none -o APT::Sandbox::User=root -o APT::Architecture=amd64)
apt-get "${private[@]}" -q --error-on=any update
image=$(apt-cache "${private[@]}" depends linux-image-amd64 | awk '$1 == "Depends:" { print $2 }')
apt-get "${private[@]}" -q download "$image" busybox-static
dpkg -x "$image"_*.deb .
dpkg -x busybox-static_*.deb initramfs
version=${image#linux-image-}
# Emulation takes longer to decompress the kernel than to boot it. The xz stream is found by its magic number.
offset=$(LC_ALL=C grep -abo $'\xfd7zXZ' "boot/vmlinuz-$version" | awk -F: 'NR == 1 { print $1 }')
xz -dc --single-stream <(tail -c "+$((offset + 1))" "boot/vmlinuz-$version") >vmlinux
rm -r apt boot usr ./*.deb initramfs/usr/share
depmod -b . "$version"

mkdir initramfs/modules
modprobe -d . -S "$version" -C /dev/null --show-depends -a virtio_pci virtio_rng virtio_blk virtio_console 9pnet_virtio 9p crc32c_generic ext4 |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
  while read -r module; do
    cp "$module" initramfs/modules/
    basename "$module"
  done >initramfs/modules/order
