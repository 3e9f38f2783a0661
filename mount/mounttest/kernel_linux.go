package mounttest

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// bootFile, in Dir, holds what the last Reboot added to the boot id.
const bootFile = ".mounttest-boot"

type kernel struct {
	mount.Mounter
	dir string

	mu      sync.Mutex
	running []func() // each ends a hold or a server
	devices []*os.File
}

func newKernel(dir string) (m Machine, shutDown func() error) {
	k := &kernel{Mounter: mount.New(mount.Config{}), dir: dir}
	return k, func() error {
		err := k.halt()
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, device := range k.devices {
			err = errors.Join(err, device.Close())
		}
		return err
	}
}

func (k *kernel) Dir() string { return k.dir }

func (*kernel) Resolve(path string) string { return path }

func (*kernel) ReadFile(path string) ([]byte, error) { return os.ReadFile(path) }

func (*kernel) Group(path string) (int64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return int64(stat.Gid), nil
}

func (k *kernel) WriteFile(path string, data []byte) error {
	err := os.WriteFile(path, data, 0o644)
	if errors.Is(err, fs.ErrPermission) { // how a read-only device refuses
		if _, info, _ := mount.Follow(context.Background(), k, path); info.Kind == mount.BlockDevice && info.ReadOnly {
			return &fs.PathError{Op: "write", Path: path, Err: unix.EROFS}
		}
	}
	return err
}

func (k *kernel) Hold(path string) (release func(), err error) {
	// O_PATH pins the mount without asking its filesystem.
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	release = sync.OnceFunc(func() { _ = unix.Close(fd) })
	k.untilReboot(release)
	return release, nil
}

func (k *kernel) MountServer(path string) (*Server, error) {
	s, err := mountFUSE(path)
	if err != nil {
		return nil, &fs.PathError{Op: "mount", Path: path, Err: err}
	}
	k.untilReboot(s.Kill)
	return s, nil
}

func (k *kernel) untilReboot(end func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.running = append(k.running, end)
}

func (k *kernel) BootID() (string, error) {
	id, err := k.Mounter.BootID()
	if err != nil {
		return "", err
	}
	suffix, err := os.ReadFile(filepath.Join(k.dir, bootFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return id + string(suffix), nil
}

func (k *kernel) Reboot() error {
	if err := k.halt(); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(k.dir, bootFile), []byte("-"+rand.Text()), 0o600)
}

// halt ends every hold and server, and drops every loop device and every mount at and beneath dir.
func (k *kernel) halt() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, end := range k.running {
		end()
	}
	k.running = nil
	k.dropLoops()
	for {
		entries, err := k.List(context.Background(), k.dir)
		if err != nil || len(entries) == 0 {
			return err
		}
		// Some fail: they went with their parent, or are hidden until the next round.
		progress := false
		for _, e := range entries {
			if err = unix.Unmount(e.Path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err == nil {
				progress = true
			}
		}
		if !progress {
			return &fs.PathError{Op: "unmount", Path: entries[len(entries)-1].Path, Err: err}
		}
	}
}
