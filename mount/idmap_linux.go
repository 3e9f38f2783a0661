package mount

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNoIDMaps = fmt.Errorf("%w: an ID-mapped mount needs Linux 5.12, and the right to call mount_setattr", errors.ErrUnsupported)

// mapIDs gives an ID map to every mount of a tree that is not attached yet.
func mapIDs(tree int, idMap IDMap) error {
	namespace, err := newUserNamespace(idMap)
	if err != nil {
		// Not %w: these errnos say nothing about the path.
		return fmt.Errorf("%w: cannot make a user namespace for the ID map %v (%s): it takes a kernel that allows one, and host ids that this process has",
			errors.ErrUnsupported, idMap, err.Error())
	}
	defer closeFD(namespace)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace)}
	err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
	switch {
	case isAny(err, unix.EINVAL):
		return fmt.Errorf("%w: this kernel cannot ID-map the filesystem, or one mounted beneath it: use ext4, xfs or btrfs, or do without the map", errors.ErrUnsupported)
	case isAny(err, unix.EPERM):
		return fmt.Errorf("%w: the source is ID-mapped already, or its filesystem was mounted outside this user namespace", errors.ErrUnsupported)
	}
	return err
}

// newUserNamespace returns a descriptor of a user namespace with that map. Only a process of one thread can
// make one, so it starts a child. The child is traced, and so stops before its first instruction.
func newUserNamespace(idMap IDMap) (int, error) {
	runtime.LockOSThread() // the tracer, and the parent whose death kills the child, is a thread
	defer runtime.UnlockOSThread()
	ranges := []syscall.SysProcIDMap{{ContainerID: int(idMap.Inside), HostID: int(idMap.Host), Size: int(idMap.Count)}}
	child, err := os.StartProcess("/proc/self/exe", []string{"volkit-idmap"}, &os.ProcAttr{
		Env: []string{},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: ranges, GidMappings: ranges, Ptrace: true, Pdeathsig: unix.SIGKILL},
	})
	if err != nil {
		return -1, err
	}
	defer reap(child)
	return openAt(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/ns/user", child.Pid), unix.O_RDONLY)
}

// reap kills a traced child and waits for its end. Process.Wait could return its stop instead.
func reap(child *os.Process) {
	_ = child.Kill() // it fails only if the child has ended
	for {
		var status unix.WaitStatus
		err := again(func() error {
			_, err := unix.Wait4(child.Pid, &status, 0, nil)
			return err
		})
		if err != nil || !status.Stopped() {
			break
		}
	}
	_ = child.Release()
}
