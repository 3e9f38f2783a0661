package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/thread"
)

type table = []*mountinfo.Info

// Uses is one look at the mounts of every process that can be seen. It is not safe for concurrent use.
type Uses struct {
	root      string
	processes []string // their directories in /proc
	own       table
	// tables has one for each mount namespace, by the name of that.
	tables map[string]table
	// openFiles is nil until Touched needs it.
	openFiles []string
}

// Look reads the mount table of each namespace that has a process. root is the node's.
func Look(root string) (*Uses, error) {
	own, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	u := &Uses{root: root, own: own, tables: map[string]table{}}
	for _, name := range names("/proc") {
		if name[0] >= '0' && name[0] <= '9' {
			u.processes = append(u.processes, "/proc/"+name)
			u.addTable("/proc/" + name)
		}
	}
	return u, nil
}

func names(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	all, _ := file.Readdirnames(0)
	return all
}

// addTable passes over a process that has just ended. Another of its namespace then stands in.
func (u *Uses) addTable(process string) {
	namespace, err := os.Readlink(process + "/ns/mnt")
	if err != nil || u.tables[namespace] != nil {
		return
	}
	file, err := openTable(process)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	u.tables[namespace], _ = mountinfo.GetMountsFromReader(file, nil)
}

// openTable opens the whole table of a process's namespace. After a chroot, its own has only the mounts beneath its new root.
func openTable(process string) (*os.File, error) {
	if root, _ := os.Readlink(process + "/root"); root != "/" {
		var whole *os.File
		err := thread.Spare(func() (err error) {
			whole, err = enterAndOpenTable(process + "/ns/mnt")
			return err
		})
		if err == nil {
			return whole, nil
		}
	}
	return os.Open(process + "/mountinfo")
}

// enterAndOpenTable moves the calling thread to the top of a mount namespace, for good.
func enterAndOpenTable(path string) (*os.File, error) {
	namespace, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	self, err := os.OpenRoot("/proc/thread-self") // the namespace may have no /proc, or another's
	if err != nil {
		return nil, err
	}
	defer func() { _ = self.Close() }()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return nil, err
	}
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
		return nil, err
	}
	return self.Open("mountinfo")
}

func sameDevice(a, b *mountinfo.Info) bool { return a.Major == b.Major && a.Minor == b.Minor }

// Mounted reports whether a container, or its engine, has mounted what a holder's path shows.
func (u *Uses) Mounted(path string) bool {
	shown, found := u.sourceOf(path)
	if !found {
		return false
	}
	for _, mounts := range u.tables {
		onHost := sameRoot(mounts, u.own)
		for _, m := range mounts {
			if shown.matches(m, onHost) && !u.isOurs(m.Mountpoint) && (!onHost || !shown.before[m.Mountpoint]) {
				return true
			}
		}
	}
	return false
}

// source is the directory of a filesystem that a holder's path shows.
type source struct {
	mount *mountinfo.Info
	dir   string
	// before has the host's own mount points of that filesystem, which are older than the holder's.
	before map[string]bool
}

// matches takes a part of the directory too, as for a subpath. On the host it does so only if that has no other uses for the filesystem.
func (s source) matches(m *mountinfo.Info, onHost bool) bool {
	partCounts := !onHost || len(s.before) == 0
	return sameDevice(m, s.mount) && (m.Root == s.dir || partCounts && paths.Within(m.Root, s.dir))
}

// sourceOf touches no mount, which may hang. Only a path that is none is resolved, as a plugin may publish a link.
func (u *Uses) sourceOf(path string) (source, bool) {
	if !slices.ContainsFunc(u.own, func(m *mountinfo.Info) bool { return m.Mountpoint == path }) {
		resolved, err := filepath.EvalSymlinks(path)
		if err != nil {
			return source{}, false
		}
		path = resolved
	}
	at := -1
	for i, m := range u.own {
		if paths.Within(path, m.Mountpoint) && (at < 0 || len(m.Mountpoint) >= len(u.own[at].Mountpoint)) {
			at = i
		}
	}
	if at < 0 {
		return source{}, false
	}
	mount := u.own[at]
	s := source{mount: mount, dir: filepath.Join(mount.Root, strings.TrimPrefix(path, mount.Mountpoint)), before: map[string]bool{}}
	for _, m := range u.own[:at+1] {
		if sameDevice(m, mount) && !u.isOurs(m.Mountpoint) {
			s.before[m.Mountpoint] = true
		}
	}
	return s, true
}

// isOurs reports whether a mount point is volkit's own, or a copy of one in a driver or in a container that sees the whole host.
func (u *Uses) isOurs(mountPoint string) bool {
	return strings.Contains(mountPoint, u.root+"/volumes/") || strings.Contains(mountPoint, u.root+"/users/")
}

// sameRoot tells the namespace of a service on the host from that of a container.
func sameRoot(a, b table) bool {
	isRoot := func(m *mountinfo.Info) bool { return m.Mountpoint == "/" }
	i, j := slices.IndexFunc(a, isRoot), slices.IndexFunc(b, isRoot)
	return i >= 0 && j >= 0 && sameDevice(a[i], b[j]) && a[i].Root == b[j].Root
}

// Touched is a dearer Mounted, which also finds an engine that is copying files: through the
// path itself, as for an image's content, or in a namespace that only one of its threads has.
func (u *Uses) Touched(path string) bool {
	if u.Mounted(path) {
		return true
	}
	if u.openFiles == nil {
		u.lookCloser()
	}
	return u.Mounted(path) || slices.ContainsFunc(u.openFiles, func(file string) bool { return paths.Within(file, path) })
}

func (u *Uses) lookCloser() {
	u.openFiles = []string{}
	for _, process := range u.processes {
		for _, thread := range names(process + "/task") {
			u.addTable(process + "/task/" + thread)
		}
		links := []string{process + "/cwd"}
		for _, fd := range names(process + "/fd") {
			links = append(links, process+"/fd/"+fd)
		}
		for _, link := range links {
			if file, _ := os.Readlink(link); paths.Within(file, u.root) {
				u.openFiles = append(u.openFiles, file)
			}
		}
	}
}
