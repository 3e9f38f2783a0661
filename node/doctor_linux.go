package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/socket"
)

func checkPrivileges() Finding {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil || sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return Finding{"privileges", LevelProblem, "this process lacks CAP_SYS_ADMIN, so it cannot mount", "run as root; a container must be privileged"}
	}
	return fine("privileges", "this process may mount")
}

// checkNamespace finds the driver's process by its socket, and looks at the root as that process does.
func checkNamespace(ctx context.Context, driver, path, root string, propagation Finding) Finding {
	proc, err := peer(ctx, path)
	var theirs string
	if err == nil {
		theirs, err = os.Readlink(proc + "/ns/mnt")
	}
	if err != nil {
		return Finding{"namespace", LevelWarning, fmt.Sprintf("cannot tell which mounts %s sees: %v", driver, err), "run as root on the host"}
	}
	if ours, _ := os.Readlink("/proc/self/ns/mnt"); ours == theirs {
		return fine("namespace", "%s is in this mount namespace", driver)
	}
	for missing(root) {
		root = filepath.Dir(root)
	}
	apart := driver + " is in another mount namespace, "
	rebind := fmt.Sprintf("bind %s into its container at the same path, with rshared propagation", shell(root))
	here, _ := os.Stat(root)
	there, err := os.Stat(proc + "/root" + root)
	switch {
	case err != nil || !os.SameFile(here, there):
		return Finding{"namespace", LevelProblem, apart + "where the root is not at the same path", rebind}
	case propagation.Level != LevelOK:
		return Finding{"namespace", LevelProblem, apart + "and the root is not on a shared mount", propagation.Remedy + ", then restart the driver"}
	case peerGroup(proc, root) != peerGroup("/proc/self", root):
		return Finding{"namespace", LevelProblem, apart + "from which its mounts do not reach this one", rebind}
	}
	return fine("namespace", "%sand shares the root's mounts", apart)
}

// peer returns the /proc directory of the process that listens on a socket.
func peer(ctx context.Context, path string) (string, error) {
	conn, err := socket.Dial(ctx, path)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return "", err
	}
	var cred *unix.Ucred
	if ctlErr := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); ctlErr != nil || err != nil {
		return "", errors.Join(ctlErr, err)
	}
	if cred.Pid == 0 {
		return "", errors.New("its process is not visible from here")
	}
	return fmt.Sprintf("/proc/%d", cred.Pid), nil
}

// peerGroup returns the "shared:N" of the mount that path is on for a process. Mounts pass both ways within one.
func peerGroup(proc, path string) (group string) {
	table, err := os.Open(proc + "/mountinfo")
	if err != nil {
		return ""
	}
	defer func() { _ = table.Close() }()
	mounts, _ := mountinfo.GetMountsFromReader(table, nil)
	longest := 0
	for _, m := range mounts {
		if paths.Within(path, m.Mountpoint) && len(m.Mountpoint) >= longest {
			tags := append(strings.Fields(m.Optional), "shared:none")
			longest, group = len(m.Mountpoint), tags[slices.IndexFunc(tags, func(tag string) bool { return strings.HasPrefix(tag, "shared:") })]
		}
	}
	return group
}

// isReadOnly reports whether path is on a read-only mount or filesystem, or would be if it were made.
func isReadOnly(path string) bool {
	for missing(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return err == nil && stat.Flags&unix.ST_RDONLY != 0
}
