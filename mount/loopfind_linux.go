package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var errNoLoop = fmt.Errorf("no loop device: %w", fs.ErrNotExist)

// deletedSuffix ends sysfs's name for a file that was deleted.
const deletedSuffix = " (deleted)"

// loopFinder finds the loop devices of files. It avoids opening any other device, as that
// would keep it from being detached. Whatever points to a device, the device itself has the last word.
// The zero value is ready.
type loopFinder struct {
	mu   sync.Mutex
	last *loopNames
}

// loopNames is one reading of what sysfs calls the file of each device. It never changes.
type loopNames struct {
	begun time.Time
	// devices is by the name of their file, which is empty if sysfs cannot give it.
	devices map[string][]string
	// deleted has the devices whose file seems deleted.
	deleted []string
}

// names returns a reading that was begun after since.
func (f *loopFinder) names(since time.Time) (*loopNames, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last != nil && f.last.begun.After(since) {
		return f.last, nil
	}
	names := &loopNames{begun: time.Now(), devices: map[string][]string{}}
	entries, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, errors.New("cannot list loop devices: " + err.Error()) // lest it read as a missing file
	}
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), "loop") {
			continue
		}
		backing, err := readBackingName("/sys/block/" + e.Name())
		if isFree(err) {
			continue
		}
		names.devices[backing] = append(names.devices[backing], e.Name())
		if strings.HasSuffix(backing, deletedSuffix) {
			names.deleted = append(names.deleted, e.Name())
		}
	}
	f.last = names
	return names, nil
}

// find opens the loop device of the file at path or, if there is no file, of one deleted from there.
func (f *loopFinder) find(path string) (loop, error) {
	file, err := openImage(path, unix.O_RDONLY)
	switch {
	case isMissing(err):
		return f.deletedFrom(path)
	case errors.Is(err, fs.ErrInvalid), errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EIO):
		// A block device can be behind a loop device too, and an ext4 that has shut down opens nothing.
		// The file need not be read to be recognised.
		fd, err := openAt(unix.AT_FDCWD, path, unix.O_PATH)
		if err != nil {
			return loop{}, err
		}
		file = os.NewFile(uintptr(fd), path)
	case err != nil:
		return loop{}, err
	}
	defer closeFile(file)
	return f.ofFile(file)
}

// ofFile opens the loop device of an open file. It is quickest if the caller has the file open only once.
func (f *loopFinder) ofFile(file *os.File) (loop, error) {
	var stat unix.Stat_t
	if err := fstat(int(file.Fd()), &stat); err != nil {
		return loop{}, err
	}
	hasFile := func(l loop) bool { return l.inode() == inodeOf(&stat) }
	if marked := markedDevice(file); marked != "" {
		if l, err := firstLoop([]string{marked}, hasFile); !errors.Is(err, errNoLoop) {
			return l, err
		}
	}

	// Another program may have attached it, most likely by the same name.
	path, _ := realPath(int(file.Fd()))
	var names *loopNames
	for _, since := range []time.Time{{}, time.Now()} {
		if isOnlyOpener(file) {
			return loop{}, errNoLoop
		}
		var err error
		if names, err = f.names(since); err != nil {
			return loop{}, err
		}
		if l, err := firstLoop(names.devices[path], hasFile); !errors.Is(err, errNoLoop) {
			return l, err
		}
	}
	if isOnlyOpener(file) { // the other was brief, such as a child that had yet to exec
		return loop{}, errNoLoop
	}
	return firstLoop(names.mayHave(inodeOf(&stat)), hasFile)
}

// mayHave returns the devices that are not known to have another file. A name alone proves
// nothing: it may be a hard link, or mean another file in the namespace where it was attached.
func (n *loopNames) mayHave(file inode) (devices []string) {
	for backing, named := range n.devices {
		other := markedElsewhere(backing, file)
		for _, device := range named {
			if device != other {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// markedElsewhere returns the device that the file at path is marked with, unless that is the file sought.
func markedElsewhere(path string, sought inode) string {
	file, err := openImage(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return ""
	}
	defer closeFile(file)
	var stat unix.Stat_t
	if fstat(int(file.Fd()), &stat) != nil || inodeOf(&stat) == sought {
		return ""
	}
	return markedDevice(file)
}

// deletedFrom opens the device of a file that was deleted from path. The filesystem
// must agree too, since the same path is another place in another mount namespace.
func (f *loopFinder) deletedFrom(path string) (loop, error) {
	existing, rest := resolvePart(path)
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Stat(existing, &stat) != nil || unix.Statfs(existing, &filesystem) != nil {
		return loop{}, errNoLoop
	}
	dir := existing
	if rest == "" {
		dir = filepath.Dir(existing)
	}
	names, err := f.names(lastDeletion(dir))
	if err != nil {
		return loop{}, err
	}
	want := filepath.Join(existing, rest) + deletedSuffix
	isNamed := func(device string) bool { return backingName("/sys/block/"+device) == want }
	var named []string
	for _, device := range names.deleted {
		if isNamed(device) {
			named = append(named, device)
		}
	}
	overlay := filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC // its files have their layers' device numbers
	return firstLoop(named, func(l loop) bool {
		return isNamed(filepath.Base(l.Name())) && !l.shows(want) && (overlay || l.inode().device == inodeOf(&stat).device)
	})
}

// lastDeletion returns a time since which nothing was deleted from a directory, nor replaced in it.
func lastDeletion(dir string) time.Time {
	now := time.Now()
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	if unix.Stat(dir, &stat) != nil || unix.Statfs(dir, &filesystem) != nil || !isLocal(&filesystem) {
		return now
	}
	slack := 50 * time.Millisecond // files get their times from a coarse clock
	if stat.Ctim.Nsec == 0 {
		slack += time.Second // and some keep whole seconds
	}
	age := now.Sub(time.Unix(stat.Ctim.Unix())) - slack
	return now.Add(-max(age, 0))
}

// firstLoop opens the first of the devices that matches. Doubt about any is an error, as it may be the one.
func firstLoop(devices []string, match func(loop) bool) (loop, error) {
	for _, name := range devices {
		l, err := openLoop(name)
		switch {
		case isFree(err):
		case err != nil:
			return loop{}, fmt.Errorf("look at %s: %w", name, err)
		case match(l):
			return l, nil
		default:
			closeFile(l.File)
		}
	}
	return loop{}, errNoLoop
}

// isFree reports whether an error means that a loop device has no file, or is about to lose it.
func isFree(err error) bool { return isAny(err, unix.ENOENT, unix.ENXIO, unix.ENODEV) }

func openLoop(name string) (l loop, err error) {
	sysDir := "/sys/block/" + name
	if err := unix.Access(sysDir+"/loop", unix.F_OK); err != nil {
		return l, err
	}
	if l.File, err = openNode("/dev/"+name, sysDir, unix.S_IFBLK, unix.O_RDONLY); err != nil {
		return l, err
	}
	if l.info, err = unix.IoctlLoopGetStatus64(l.fd()); err != nil {
		closeFile(l.File)
	}
	return l, err
}

// backingName is a hint, or empty: the name may have come to mean another file.
func backingName(sysDir string) string {
	name, _ := readBackingName(sysDir)
	return name
}

// readBackingName spares the system calls that os.ReadFile adds, as it runs for every device.
func readBackingName(sysDir string) (string, error) {
	fd, err := openAt(unix.AT_FDCWD, sysDir+"/loop/backing_file", unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer closeFD(fd)
	var text [unix.PathMax + len(deletedSuffix) + 1]byte
	n, err := unix.Read(fd, text[:])
	if err != nil {
		return "", err
	}
	return strings.TrimSuffix(string(text[:n]), "\n"), nil
}

// resolvePart splits path into the part that exists, without symlinks, and the rest.
func resolvePart(path string) (existing, rest string) {
	for range unix.PathMax {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved, rest
		}
		dir, name := filepath.Split(strings.TrimRight(path, "/"))
		switch link, err := os.Readlink(dir + name); {
		case err != nil:
			path, rest = dir, filepath.Join(name, rest)
		case filepath.IsAbs(link):
			path = link
		default:
			path = dir + link
		}
	}
	return "", ""
}
