package mounttest

import (
	"errors"
	"os"
	"testing"
)

// Kernel returns a machine with real mounts. It calls Skip unless the process is isolated: see Main.
// When the test ends, it unmounts everything beneath Dir and then deletes it.
func Kernel(t testing.TB) Machine {
	t.Helper()
	if err := isolated(); err != nil {
		Skip(t, err.Error())
	}
	dir := scratch(t)
	m, shutDown := newKernel(dir)
	t.Cleanup(func() {
		err := shutDown()
		if err == nil {
			err = os.RemoveAll(dir)
		}
		if err != nil {
			t.Errorf("clean up %s: %v", dir, err)
		}
	})
	return m
}

// KernelAt returns a machine with real mounts for use outside a test, or an error unless the process
// is isolated: see Isolate. Its Dir is dir, which must exist. Call Reboot before deleting that.
// Machines with the same Dir agree on BootID, also across processes: Reboot leaves a file there.
func KernelAt(dir string) (Machine, error) {
	if err := isolated(); err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, errors.New(dir + " is not a directory")
	}
	m, _ := newKernel(canonical(dir))
	return m, nil
}

// Isolate runs the program again in a private mount namespace, through a user namespace if it is
// not root, so that no mount outlives it or shows outside. Call it first thing in main.
//
// The first process passes signals on and exits with the second one's status. In the second, and
// in its children, Isolate returns nil. Where no namespace can be had, or nothing can be mounted
// in one, it returns an error that wraps errors.ErrUnsupported, and the program goes on.
func Isolate() error { return isolate() }
