package mount

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// table is one reading of the mount table. It never changes once parsed.
type table struct {
	byID   map[uint64]*tableMount
	mounts []*tableMount // parents first
}

type tableMount struct {
	Entry
	id, parent   uint64
	device, root string
	readOnly     bool          // the mount or its filesystem
	children     []*tableMount // by path, so that one which covers another comes before it
}

// tableCache is one Mounter's last reading of the mount table. The zero value is ready.
type tableCache struct {
	mu    sync.Mutex
	open  bool
	fd    int // not an os.File: the runtime's poller would swallow the notice of a change
	last  *table
	reads int
}

// get returns the mount table, read again if it has changed or if reread is set.
func (c *tableCache) get(reread bool) (*table, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.open {
		fd, err := openAt(unix.AT_FDCWD, "/proc/self/mountinfo", unix.O_RDONLY)
		if err != nil {
			return nil, procError(err)
		}
		c.fd = fd
		c.open = true
		runtime.AddCleanup(c, closeFD, fd) // a Mounter has no Close
	}
	// Poll before reading, so that a change during the read is noticed next time.
	watched := []unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLPRI}}
	changed, err := unix.Poll(watched, 0)
	for isAny(err, unix.EINTR) {
		changed, err = unix.Poll(watched, 0)
	}
	if err == nil && changed == 0 && c.last != nil && !reread {
		return c.last, nil
	}
	c.last = nil
	c.reads++
	var text strings.Builder
	for buf := make([]byte, os.Getpagesize()); ; { // the kernel gives a page at a time
		n, err := unix.Pread(c.fd, buf, int64(text.Len()))
		switch {
		case isAny(err, unix.EINTR):
		case err != nil:
			return nil, procError(err)
		case n == 0:
			c.last, err = parseTable(text.String())
			return c.last, err
		default:
			text.Write(buf[:n])
		}
	}
}

func parseTable(text string) (*table, error) {
	t := &table{byID: map[uint64]*tableMount{}}
	var all []*tableMount
	for line := range strings.Lines(text) {
		m, ok := parseMount(strings.TrimSuffix(line, "\n"))
		if !ok {
			// Not the line itself, which holds mount options.
			return nil, errors.New("the mount table has a malformed line")
		}
		all, t.byID[m.id] = append(all, m), m
	}
	// Under churn an id may come twice. The later line is the live one.
	all = slices.DeleteFunc(all, func(m *tableMount) bool { return t.byID[m.id] != m })
	slices.SortStableFunc(all, func(a, b *tableMount) int { return cmp.Compare(a.Path, b.Path) })
	for _, m := range all {
		if parent := t.byID[m.parent]; parent != nil && parent != m && within(m.Path, parent.Path) {
			parent.children = append(parent.children, m)
		} else {
			t.mounts = append(t.mounts, m)
		}
	}
	for i := 0; i < len(t.mounts); i++ {
		t.mounts = append(t.mounts, t.mounts[i].children...)
	}
	return t, nil
}

// parseMount reads "id parent device root path options [tag...] - type source fs-options".
func parseMount(line string) (*tableMount, bool) {
	left, right, _ := strings.Cut(line, " - ")
	own, fsys := strings.Split(left, " "), strings.SplitN(right, " ", 3)
	if len(own) < 6 || len(fsys) < 3 {
		return nil, false
	}
	id, idErr := strconv.ParseUint(own[0], 10, 64)
	parent, parentErr := strconv.ParseUint(own[1], 10, 64)
	m := &tableMount{id: id, parent: parent, device: own[2], root: unescape(own[3]), Entry: Entry{
		Path: unescape(own[4]), FSType: unescape(fsys[0]), Source: unescape(fsys[1]), Options: strings.Split(own[5], ","),
		Shared: slices.ContainsFunc(own[6:], func(tag string) bool { return strings.HasPrefix(tag, "shared:") }),
	}}
	fsMode, _, _ := strings.Cut(fsys[2], ",")
	m.readOnly = m.Options[0] == "ro" || fsMode == "ro"
	return m, idErr == nil && parentErr == nil
}

// unescape decodes the kernel's \ooo.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+4 <= len(s) {
			if code, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c, i = byte(code), i+3
			}
		}
		out.WriteByte(c)
	}
	return out.String()
}

// within says that path is dir or lies beneath it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// visible appends the mounts at and beneath m that no other covers, parents first.
func (m *tableMount) visible(list []*tableMount) []*tableMount {
	if len(m.children) > 0 && m.children[0].Path == m.Path {
		return m.children[0].visible(list)
	}
	list = append(list, m)
	shown := map[string]bool{}
	for _, child := range m.children {
		dir := child.Path
		for len(dir) > len(m.Path) && !shown[dir] {
			dir = filepath.Dir(dir)
		}
		if !shown[dir] {
			shown[child.Path] = true
			list = child.visible(list)
		}
	}
	return list
}

func (k *kernel) List(ctx context.Context, dir string) ([]Entry, error) {
	entries, err := atPath(ctx, k, "list", dir, k.list)
	return entries, pathError("list", dir, err)
}

func (k *kernel) list(dir string) ([]Entry, error) {
	dir, err := k.resolve(dir)
	if isMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The cache does not see renames or changes of propagation.
	t, err := k.table.get(true)
	if err != nil {
		return nil, err
	}
	// Before Linux 5.8, a read that races with an unmount can skip any line. So read
	// until the part that matters is the same twice, which is free when nothing changed.
	found := t.beneath(dir)
	for range 3 {
		if t, err = k.table.get(false); err != nil {
			return nil, err
		}
		previous := found
		found = t.beneath(dir)
		if slices.EqualFunc(previous, found, func(a, b *tableMount) bool { return a.id == b.id }) {
			break
		}
	}
	var entries []Entry
	for _, m := range found {
		entry := m.Entry
		entry.Options = slices.Clone(entry.Options)
		entries = append(entries, entry)
	}
	return entries, nil
}

// resolve spells a path as the table does. Not filepath.EvalSymlinks, whose stat would block on a hung mount.
func (k *kernel) resolve(path string) (string, error) {
	fd, err := openAt(unix.AT_FDCWD, path, unix.O_PATH)
	if isAny(err, unix.ESTALE) {
		var s sight
		err = k.lookFromParent(path, &s)
		return s.path, err
	} else if err != nil {
		return "", err
	}
	defer closeFD(fd)
	return realPath(fd)
}

// beneath returns the mounts at and beneath dir, by path, and lower layers first.
func (t *table) beneath(dir string) []*tableMount {
	var found []*tableMount
	for _, m := range t.mounts {
		if within(m.Path, dir) {
			found = append(found, m)
		}
	}
	slices.SortStableFunc(found, func(a, b *tableMount) int { return cmp.Compare(a.Path, b.Path) })
	return found
}
