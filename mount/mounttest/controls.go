package mounttest

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/volkit/volkit/mount"
)

// Dir implements Machine.
func (f *Fake) Dir() string { return f.dir }

// Resolve returns the real path where the data shown at path lives. Writes there bypass read-only.
// A path that cannot be resolved, such as one inside a dead or hung mount, comes back unchanged.
func (f *Fake) Resolve(path string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p, err := f.walk(path, true); err == nil {
		return p.data
	}
	return path
}

// ReadFile implements Machine.
func (f *Fake) ReadFile(path string) ([]byte, error) {
	var p place
	err := f.do(context.Background(), "", path, func() (err error) {
		p, err = f.find(path)
		return err
	})
	if err != nil {
		return nil, p.explainMissing(err)
	}
	return os.ReadFile(p.data)
}

// WriteFile implements Machine.
func (f *Fake) WriteFile(path string, data []byte) error {
	return f.do(context.Background(), "", path, func() error {
		p, err := f.walk(path, true)
		switch {
		case err != nil:
			return err
		case f.devices[p.data], p.on.readOnly && (p.kind == mount.File || p.kind == mount.Missing):
			return syscall.EROFS
		case p.kind == mount.BlockDevice:
			return writeDevice(p.data, data)
		}
		if err := p.on.fs.writable(); err != nil {
			return err
		}
		return p.explainMissing(os.WriteFile(p.data, data, 0o644))
	})
}

// Hold implements Machine.
func (f *Fake) Hold(path string) (release func(), err error) {
	var p place
	var boot string
	err = f.do(context.Background(), "", path, func() (err error) {
		if p, err = f.find(path); err == nil {
			p.on.holds++
			p.on.fs.holds++
			boot = f.bootID
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		p.on.holds--
		if boot == f.bootID {
			p.on.fs.holds--
			_ = f.settle() // a release has no error to give
		}
	}), nil
}

// Reboot implements Machine. It also drops mounts outside Dir. Injected faults stay.
func (f *Fake) Reboot() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.servers {
		s.Kill()
	}
	for _, l := range f.host.children {
		err = errors.Join(err, l.detach())
	}
	f.servers, f.bootID = nil, rand.Text()
	return errors.Join(err, f.shutDownDisks())
}
