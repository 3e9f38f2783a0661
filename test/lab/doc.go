// Package lab tests volkit on Debian's stock kernels, in qemu guests that have no network device.
// It needs root on Debian, and a build tag: see docs/lab.md.
//
// A test boots a guest, runs shell scripts in it, and may cut its power:
//
//	g := lab.Boot(t, lab.Config{Disks: []int64{1 << 30}})
//	g.Must("mkfs.ext4 -q /dev/vdb && volkit --help")
//	g.PowerCut()
//	g.Start()
//	result := g.Run("e2fsck -n /dev/vdb")
//
// Each guest has a throw-away copy of one cached root, with systemd, udev, e2fsprogs, xfsprogs, BusyBox and
// the NFS client and server, which is not started. Two directories come from the host: /usr/local/bin, read-only,
// with volkit and what [Guest.Build] and [Guest.BuildTest] add, and /share, which is [Guest.Share].
package lab
