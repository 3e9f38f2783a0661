package mounttest

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/volkit/volkit/mount"
)

// Machine is a Mounter with the controls a test needs; the fake and the kernel both are one.
type Machine interface {
	mount.Mounter
	// Dir returns a scratch directory without symlinks. In a test it is short enough for UNIX sockets.
	Dir() string
	// ReadFile reads a file through the mounts.
	ReadFile(path string) ([]byte, error)
	// WriteFile writes a file, or the start of a device, through the mounts.
	// It gives syscall.EROFS where that is read-only.
	WriteFile(path string, data []byte) error
	// Group returns the group of the file shown at path. The fake changes no real owner: it gives
	// the group that SetGroup last gave to the file or a directory above it, or else the process's.
	Group(path string) (int64, error)
	// Resolve returns the path at which package os finds the data shown at path.
	Resolve(path string) string
	// Hold keeps the mount at path busy until release is called, as a running process would.
	Hold(path string) (release func(), err error)
	// MountServer mounts a working FUSE-like filesystem on a directory that exists. On the
	// kernel it stays empty, and the error wraps errors.ErrUnsupported without /dev/fuse.
	MountServer(path string) (*Server, error)
	// NewDevice makes a blank block device, which outlasts Reboot. On the kernel it is a
	// loop device, and the error wraps errors.ErrUnsupported without real root.
	NewDevice(size int64, readOnly bool) (path string, err error)
	// Reboot drops every mount and loop device beneath Dir, ends holds and servers, keeps the directories and changes BootID.
	Reboot() error
}

// Each runs f in the subtests "fake" and "kernel", each with a machine of its own.
func Each(t *testing.T, f func(t *testing.T, m Machine)) {
	t.Helper()
	t.Run("fake", func(t *testing.T) { f(t, New(t)) })
	t.Run("kernel", func(t *testing.T) { f(t, Kernel(t)) })
}

// Main is a TestMain: it isolates the process if it can, runs the tests and exits.
func Main(m *testing.M) {
	_ = Isolate() // Kernel reports the reason to the tests that care.
	os.Exit(m.Run())
}

// Skip skips a test on a machine that lacks something. With CI=true in the environment it fails instead.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip with CI=true: %s", why)
	}
	t.Skip(why)
}

// scratch is not t.TempDir, whose paths are too long for sockets and whose cleanup deletes through mounts.
func scratch(t testing.TB) string {
	t.Helper()
	parent := os.TempDir()
	if len(parent) > 16 && runtime.GOOS != "windows" {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "vk")
	if err != nil {
		dir, err = os.MkdirTemp("", "vk")
	}
	if err != nil {
		t.Fatalf("make a scratch directory: %v", err)
	}
	return canonical(dir)
}

// canonical makes dir absolute and resolves its symlinks, as far as it can.
func canonical(dir string) string {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return dir
}
