// Package image keeps volumes as sparse files on loop devices: real storage with no driver to install.
//
// [Plugin.CreateVolume] makes a volume and returns its handle, and [Spec] turns that
// into a spec. Attach gives the file its one loop device, MountDevice mounts the filesystem, and SetUp
// binds that, or for a block volume the device, at each holder's target. The device is looked up by
// its file at every step, so a number that was saved before a reboot misleads nothing.
//
// The plugin needs Linux, root and a directory. Filesystems need e2fsprogs or xfsprogs.
//
// # Size and filesystem
//
// Sizes are rounded up to whole MiB, and to 2 MiB for a filesystem. They default to 1 GiB.
//
// The filesystem is the spec's FSType; without
// one it is xfs where its tools exist and the volume has 300 MiB, and otherwise ext4. The
// parameter "fsType" stands in for an empty FSType.
//
// A volume is formatted once, under a temporary name, and appears whole or not at all. Nothing formats
// it later: one that no longer shows its filesystem is refused untouched.
//
// # Room
//
// A thin volume takes room only as it is written, so volumes can add up to more than their disk, and writes fail
// once that is full. The room of deleted files comes back when the volume is unstaged, and in [Plugin.Maintain].
// Three parameters change that: [ParameterReserve], [ParameterDir] and [ParameterPoolSize]. [Plugin.Disks] says how full each place is.
//
// # Growth
//
// Block volumes grow in use, and so do filesystems where the machine allows: ext4 needs
// CAP_SYS_RESOURCE for it. Any other catches up when it is next staged for writing. A filesystem
// grows to at most 512 GiB, or 1024 times its first size if that is more. One that fails to grow
// is mounted at its old size, and NodeExpand reports the failure.
//
// # Snapshots and clones
//
// A copy is a reflink in a pool, or where the directory's filesystem has them (xfs, btrfs), and otherwise a sparse
// copy. It does not depend on its source. A mounted filesystem is frozen meanwhile, so its writers
// wait; should the process die then, the next Init or step thaws it. What cannot be frozen, such as
// a block volume in use, is copied by reflink or refused with volume.ErrConflict.
//
// The plugin is a [volume.Copier]: a copy runs once to its end, whatever becomes of the call that started
// it. A repeat joins it, or hears of its failure. [Plugin.CancelCopy], a delete of its target and
// [Plugin.Close] stop it, thaw its source and leave nothing. Calls that would change or copy the
// source wait for it, and give volume.ErrPending if their context ends first; Stats and the lists do not wait.
//
// # Raw devices
//
// [Raw] asks for a filesystem volume as its device, for a virtual machine; [AttributeRaw] is the one attribute.
// The volume then counts as a block volume in use, for copies and growth, and cannot be mounted until no target
// shows the device and no process has it open. Nor is the device handed out while the volume is mounted.
//
// # Read-only
//
// A ReadOnlyMany volume gets a read-only device. So does a read-only holder of a block volume, as no
// mount stops writes to a device; such a holder and a writer therefore exclude each other.
// A journal that needs replaying is replayed first, which writes to the image.
//
// # On disk
//
//	volumes/HANDLE/image       the data
//	volumes/HANDLE/meta.json   its description, with a format version: a newer one is refused
//	volumes/HANDLE/raw         a filesystem whose device may be with a holder
//	snapshots/ID/              an image and its description
//	pools/ID/                  the same, for a pool
//	mounts/ID/                 a mounted pool, with its own volumes/, snapshots/ and tmp/
//	dirs/HASH.json             the directory that was made in a class's dir, with its own volumes/, snapshots/, pools/ and tmp/
//	placed/ID                  the dir and the pool of an item that is in either
//	frozen/HANDLE              a filesystem that may be frozen
//	tmp/                       unfinished work, removed by the next create or delete
//	lock                       keeps processes that share the directory out of each other's way
package image
