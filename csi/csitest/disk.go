package csitest

import (
	"context"
	"os"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// disk is the driver's view of the machine. Under NoMounts it has no mounter, and takes the records on trust.
// Where the mounter cannot tell, it accuses nobody: the work that follows reports the error.
type disk struct{ mounter mount.Mounter }

func (k disk) absent() bool { return k.mounter == nil }

func (k disk) boot() string {
	if k.absent() {
		return ""
	}
	id, _ := k.mounter.BootID() // without an id there are no reboots to notice
	return id
}

func (k disk) mounted(ctx context.Context, path string) bool {
	if k.absent() {
		return true
	}
	info, err := k.mounter.Inspect(ctx, path)
	return err == nil && info.Mounted
}

// bare says that something is at path, and is no mount.
func (k disk) bare(ctx context.Context, path string) bool {
	if k.absent() {
		return false
	}
	info, err := k.mounter.Inspect(ctx, path)
	return err == nil && info.Kind != mount.Missing && !info.Mounted
}

func (k disk) lacksDir(ctx context.Context, path string) bool {
	if k.absent() {
		return false
	}
	_, info, err := mount.Follow(ctx, k.mounter, path)
	return err == nil && info.Kind != mount.Directory
}

func (k disk) removeAll(dir string) error {
	if k.absent() {
		return os.RemoveAll(dir)
	}
	return k.mounter.RemoveAll(context.Background(), dir)
}

// device returns v's block device. A read-only mount does not stop writes to a device, so readers get one of their own.
func (k disk) device(v *vol, readOnly bool) (string, error) {
	if k.absent() {
		return "", nil
	}
	if v.devices[readOnly] == "" {
		path, err := k.newDevice(v, readOnly)
		if err != nil {
			return "", err
		}
		if v.devices == nil {
			v.devices = map[bool]string{}
		}
		v.devices[readOnly] = path
	}
	return v.devices[readOnly], nil
}

// newDevice makes a device, which if writable starts with the bytes that v was made from.
func (k disk) newDevice(v *vol, readOnly bool) (string, error) {
	machine, err := k.machine()
	if err != nil {
		return "", err
	}
	path, err := machine.NewDevice(v.size.Load(), readOnly)
	if _, missing := os.Stat(imageOf(v.data)); err == nil && missing == nil && !readOnly {
		err = copyBytes(imageOf(v.data), machine.Resolve(path))
	}
	return path, internal(err)
}

func (k disk) machine() (mounttest.Machine, error) {
	machine, ok := k.mounter.(mounttest.Machine)
	if !ok {
		return nil, status.Error(codes.FailedPrecondition, "block volumes and DeadServer need a mounttest.Machine as the driver's Mounter")
	}
	return machine, nil
}
