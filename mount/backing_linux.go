package mount

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	loopMajor = 7
	// maxLoopDepth ends the descent where a file's name leads back into its own filesystem.
	maxLoopDepth = 4
)

// checkBacking finds a disk that has gone, or a loop device whose file is on a filesystem that has given up.
// What is above them learns of that only from a request that fails, and until then answers from its cache.
func (k *kernel) checkBacking(s *sight, depth int) error {
	device := s.blockDevice()
	if device == 0 || depth == maxLoopDepth {
		return nil
	}
	sysDir := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))
	link, err := os.Readlink(sysDir)
	if isMissing(err) && listsDevices() {
		return fmt.Errorf("%w: its device, %s, has been removed", ErrDead, filepath.Base(sysDir))
	}
	if err != nil || unix.Major(device) != loopMajor {
		return nil
	}

	name := filepath.Base(link)
	file := backingName(sysDir)
	var beneath sight
	if file == "" || k.look(file, 0, &beneath) != nil {
		return checkReadable(name, sysDir) // the file is in another mount namespace, or deleted
	}
	err = checkHealth(file, &beneath)
	if err == nil {
		err = k.checkBacking(&beneath, depth+1)
	}
	if err != nil {
		return fmt.Errorf("beneath %s, whose file is %q: %w", name, file, err)
	}
	return nil
}

// blockDevice returns the device that was seen, or that has the ext4 or xfs that was seen, or 0.
func (s *sight) blockDevice() uint64 {
	switch {
	case s.kind() == BlockDevice:
		return unix.Mkdev(s.stat.Rdev_major, s.stat.Rdev_minor)
	case s.needsItsDisk():
		return unix.Mkdev(s.stat.Dev_major, s.stat.Dev_minor)
	}
	return 0
}

// listsDevices reports whether sysfs shows any block device. Some containers hide them all.
func listsDevices() bool {
	entries, _ := os.ReadDir("/sys/dev/block")
	return len(entries) > 0
}

// checkReadable reads a loop device's first page past the cache. That queues behind the workload's requests, so it is the last resort.
func checkReadable(name, sysDir string) error {
	device, err := openNode("/dev/"+name, sysDir, unix.S_IFBLK, unix.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return nil
	}
	defer closeFile(device)
	aligned, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Munmap(aligned) }()
	_, err = device.ReadAt(aligned, 0)
	if isAny(err, unix.EIO) {
		return fmt.Errorf("%w: %s cannot read its file: see the kernel's log", ErrDead, name)
	}
	return nil
}
