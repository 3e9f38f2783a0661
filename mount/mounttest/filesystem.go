package mounttest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/internal/check"
)

// Mount implements mount.Mounter. A tmpfs starts empty and is lost with its last mount.
// Any other source shows the same files each time, also after Reboot. See Unmodelled for where that is wrong.
func (f *Fake) Mount(ctx context.Context, req mount.MountRequest) error {
	call := Call{Op: OpMount, Path: req.Target, Source: req.Source, FSType: req.FSType, Options: req.Options}
	return f.answer(ctx, call, func() error { return f.mount(req, nil) })
}

func (f *Fake) mount(req mount.MountRequest, server *Server) error {
	if err := check.Mount(req.Source, req.FSType, req.Options); err != nil {
		return err
	}
	req.Options = mount.SplitOptions(req.Options)
	target, err := f.mountPoint(req.Target, mount.Directory)
	if err != nil {
		return err
	}
	l := &layer{fs: &filesystem{fsType: req.FSType, source: req.Source, server: server, options: filesystemOptions(req.Options)}}
	l.readOnly = isSet(req.Options, "ro", "rw")
	for _, flag := range mountFlags {
		if isSet(req.Options, "no"+flag, flag) {
			l.flags = append(l.flags, "no"+flag)
		}
	}
	for _, option := range req.Options {
		if size, ok := strings.CutPrefix(option, "size="); ok {
			l.fs.size, _ = strconv.ParseInt(size, 10, 64)
		}
	}
	if wrong := f.wrongContent(req); wrong != "" && server == nil {
		l.fs.unmodelled = f.admit(wrong)
	}
	if f.needsDisk(req) && l.fs.unmodelled == nil {
		err = f.mountDisk(l, req)
	} else {
		err = f.mountSource(l, req)
	}
	if err != nil {
		return err
	}
	f.attach(l, target.on, target.data, target.path)
	return nil
}

// mountSource makes l show the directory that stands for the request's source.
func (f *Fake) mountSource(l *layer, req mount.MountRequest) (err error) {
	source := req.Source
	if device, err := f.find(source); err == nil && device.kind == mount.BlockDevice {
		source, l.readOnly = device.data, l.readOnly || f.devices[device.data]
	}
	data := filepath.Join(f.store, fmt.Sprintf("%.12x", sha256.Sum256([]byte(source))))
	if slices.Contains(memoryTypes, req.FSType) || l.fs.server != nil {
		data = filepath.Join(f.store, rand.Text())
		l.fs.volatile = data
	}
	if err := os.MkdirAll(data, 0o750); err != nil {
		return err
	}
	l.root, err = f.stat(data)
	return err
}

// isSet reports whether on is among the options, with no off after it.
func isSet(options []string, on, off string) bool {
	for _, option := range slices.Backward(options) {
		if option == on || option == off {
			return option == on
		}
	}
	return false
}

// MountServer implements Machine.
func (f *Fake) MountServer(path string) (*Server, error) {
	s := &Server{}
	err := f.do(context.Background(), "", path, func() error {
		f.servers = append(f.servers, s)
		return f.mount(mount.MountRequest{Source: serverSource, Target: path, FSType: serverType, Options: []string{"nosuid", "nodev"}}, s)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// How a Server's mount is listed.
const serverSource, serverType = "mounttest", "fuse.mounttest"

// NewDevice implements Machine. The device is a regular file that Inspect calls a block device.
func (f *Fake) NewDevice(size int64, readOnly bool) (string, error) {
	if err := checkDeviceSize(size); err != nil {
		return "", err
	}
	if err := os.MkdirAll(f.store, 0o750); err != nil {
		return "", err
	}
	path := filepath.Join(f.store, "dev"+rand.Text())
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return "", err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.devices[path] = readOnly
	return path, os.Truncate(path, size)
}

func checkDeviceSize(size int64) error {
	if size <= 0 || size%512 != 0 {
		return invalid("a device's size must be a positive multiple of 512 bytes")
	}
	return nil
}

// writeDevice writes at the start of a file that keeps its size.
func writeDevice(path string, data []byte) error {
	device, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer device.Close() //nolint:errcheck // Writes to a local file fail at once.
	if info, err := device.Stat(); err != nil {
		return err
	} else if int64(len(data)) > info.Size() {
		return syscall.ENOSPC
	}
	_, err = device.Write(data)
	return err
}
