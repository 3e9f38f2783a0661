package mount

import (
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// findEvenIfDead is find, also for a file on an xfs that has shut down.
// That cannot be mounted afresh until the devices of its files are detached.
func (f *loopFinder) findEvenIfDead(path string) (loop, error) {
	l, err := f.find(path)
	var stat unix.Stat_t
	if !errors.Is(err, unix.EIO) || !errors.Is(unix.Stat(path, &stat), unix.EIO) {
		return l, err
	}
	names, err := f.names(time.Now())
	if err != nil {
		return loop{}, err
	}
	existing, rest := resolvePart(path)
	name := filepath.Join(existing, rest)
	for _, device := range names.devices[name] {
		l, err := openDead(device, name)
		if !isFree(err) && !errors.Is(err, errNoLoop) {
			return l, err
		}
	}
	return loop{}, errNoLoop
}

// openDead opens a device whose file has that name and is dead. Neither tells its inode any more.
func openDead(device, name string) (loop, error) {
	sysDir := "/sys/block/" + device
	node, err := openNode("/dev/"+device, sysDir, unix.S_IFBLK, unix.O_RDONLY)
	if err != nil {
		return loop{}, err
	}
	l := loop{File: node, info: &unix.LoopInfo64{}}
	_, err = unix.IoctlLoopGetStatus64(l.fd())
	if !errors.Is(err, unix.EIO) || backingName(sysDir) != name {
		closeFile(node)
		return loop{}, errNoLoop
	}
	if !readsZero(sysDir + "/ro") {
		l.info.Flags = unix.LO_FLAGS_READ_ONLY
	}
	return l, nil
}
