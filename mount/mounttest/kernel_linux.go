package mounttest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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

func (k *kernel) NewDevice(size int64, readOnly bool) (string, error) {
	if err := checkDeviceSize(size); err != nil {
		return "", err
	}
	image, err := os.CreateTemp(k.dir, devicePrefix)
	if err != nil {
		return "", err
	}
	defer image.Close() //nolint:errcheck // The device has its own reference.
	if err := errors.Join(os.Remove(image.Name()), image.Truncate(size)); err != nil {
		return "", err
	}
	device, err := attachLoop(image, readOnly)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("no loop devices: %w: %w", err, errors.ErrUnsupported)
	} else if err != nil {
		return "", fmt.Errorf("attach a loop device: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.devices = append(k.devices, device)
	return device.Name(), nil
}

// attachLoop returns a device that the kernel frees with its last user, so not even a crash leaks it.
func attachLoop(image *os.File, readOnly bool) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close() //nolint:errcheck // Nothing was written.
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if readOnly {
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	for range 1000 { // another process may take the free device first
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", n), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			_ = device.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}
