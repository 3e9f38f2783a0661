package mounttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// Unwrap lets mount.AsDisks find the kernel's loop and block devices.
func (k *kernel) Unwrap() mount.Mounter { return k.Mounter }

func (k *kernel) NewDevice(size int64, readOnly bool) (string, error) {
	if err := checkDeviceSize(size); err != nil {
		return "", err
	}
	disks, err := mount.AsDisks(k)
	if err = errors.Join(err, canLoop()); err != nil {
		return "", fmt.Errorf("no loop devices: %w: %w", err, errors.ErrUnsupported)
	}
	image, err := os.CreateTemp(k.dir, devicePrefix)
	if err != nil {
		return "", err
	}
	defer os.Remove(image.Name()) //nolint:errcheck // The device has its own reference, and the name goes with Dir at the latest.
	if err := errors.Join(image.Truncate(size), image.Close()); err != nil {
		return "", err
	}
	loop, err := disks.AttachLoop(context.Background(), mount.LoopRequest{File: image.Name(), ReadOnly: readOnly})
	if err != nil {
		return "", err
	}
	device, err := os.Open(loop.Device)
	if err == nil { // From here on the kernel frees it with its last user, so not even a crash leaks it.
		err = unix.IoctlLoopSetStatus64(int(device.Fd()), &unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR})
	}
	if err != nil {
		return "", errors.Join(err, device.Close(), disks.DetachLoop(context.Background(), image.Name()))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.devices = append(k.devices, device)
	return loop.Device, nil
}

// dropLoops makes each loop device beneath dir free itself with its last mount.
func (k *kernel) dropLoops() {
	loops := Loops(k.dir)
	if len(loops) == 0 {
		return
	}
	mounts, _ := k.List(context.Background(), k.dir)
	for _, e := range mounts {
		if disks, err := mount.AsDisks(k); err == nil && strings.HasPrefix(e.Source, "/dev/loop") && e.Path != k.dir {
			_ = disks.Thaw(context.Background(), e.Path) // a frozen filesystem outlives its mounts
		}
	}
	for _, device := range loops {
		if f, err := os.Open(device); err == nil {
			_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
			_ = f.Close()
		}
	}
}
