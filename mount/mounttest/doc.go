// Package mounttest runs code that mounts, with or without root and Linux.
//
// A [Machine] is a [mount.Mounter] with the controls that a test needs. [New] gives a fake one,
// [Kernel] a real one, and [Each] runs a test on both. Real mounts are made only in a private
// mount namespace, which a package gets from one line:
//
//	func TestMain(m *testing.M) { mounttest.Main(m) }
//
// The fake keeps a mount table in memory, over real directories. It models stacked mounts,
// recursive binds of directories and files, read-only, busy, dead and hung mounts, block
// devices and a reboot, and [Fake.Fail] injects failures. [Fake.Calls] returns what it was asked, and
// [Fake.Options] all the options of a mount. [Fake.WithDisks] adds loop devices and filesystems that can
// be formatted, grown, frozen and copied; [EachWithDisks] runs a test on those and on the kernel's.
//
// # What the fake does not model
//
//   - Package os and other processes do not see its mounts: they see, and can delete, the bare
//     mount point. Go through ReadFile, WriteFile or Resolve, also to make a mount point inside a mount.
//   - Files that come from elsewhere: an overlay's layers, a FUSE daemon, proc, an image made by a real
//     mkfs, a subvolume, one export inside another. The fake says so: see [Fake.Unmodelled].
//   - Filesystems, unless it has disks: every type and source mounts, and a device's bytes are unrelated
//     to the files on it. Only "ro" is enforced: not a size, nosuid, nodev or noexec.
//   - Owners, permissions, security labels, namespaces and propagation. No mount is shared.
//     SetGroup only makes a note, which Group reads.
//   - Free space. Usage always counts the files at its path, out of 1 TiB or a "size" option in bytes.
//   - Renaming or deleting a mount point, a bind's source or a loop device's file: they are tied to paths, not inodes.
//   - Work that completes after its context has ended, or that stops halfway. [Fault.After] comes closest.
package mounttest
