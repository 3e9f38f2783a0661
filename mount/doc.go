// Package mount is the one door to the kernel's mounts: it makes them, says what is at a
// path, and measures, regroups and deletes trees without crossing them. [New] gives the
// [Mounter] of the running kernel; package mounttest has one that works in memory.
//
// A Mounter's methods are single steps. [EnsureBind], [EnsureMount] and [Clear] combine
// them into steps that are safe to repeat, which is what a plugin wants.
//
// # Sick mounts
//
// A mount is absent, working, dead or hung. Inspect reads only what the kernel has
// cached, so it answers in all four states; Probe asks the filesystem, and tells the last
// three apart. A system call cannot be cancelled, so when a context ends the call is left
// to finish in the background. Later callers wait for it rather than start another, and
// changes at one path run one at a time.
//
// # Older kernels
//
// Linux 6.8 and later answer questions about one mount, and the mount table is read only
// by List and for mounts that have mounts beneath them. To find those beneath a read-only
// directory, though, the kernel walks all its mounts. Before 6.8, Inspect reads the table
// once after each change to it, and a MountID may be used again after an unmount, by a mount
// that shows the same directory of a filesystem with the same device number.
//
// Before 5.12, or where a seccomp filter denies the new mount calls, a bind is made first
// and made read-only afterwards. It is writable until Bind returns, unless it propagates
// to other mount namespaces: then it is prepared in a hidden directory beside the target, so
// that every copy is read-only from the start.
// Submounts are made read-only one at a
// time, so a SetReadOnly that fails may have changed some, and one that another covers stays writable.
// Before 5.2, or under such a filter, a hung Probe keeps its mount busy, so that only a lazy
// unmount removes it. Before 4.11, or where statx is denied, Inspect of a hung mount waits
// until its context ends, and the mount cannot be unmounted while it hangs.
package mount
