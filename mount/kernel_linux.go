package mount

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/volkit/volkit/mount/internal/check"
)

// kernel is the Mounter of a running Linux kernel.
type kernel struct {
	utils mountutils.Interface // the user's, or nil
	lacks feature              // set by tests, to take an older kernel's paths
	calls calls

	table  tableCache
	loops  loopFinder
	bootID atomic.Pointer[string]   // read once, as no process outlives its boot
	scope  atomic.Pointer[[]string] // what scopeCommand found
}

// feature is something that only newer kernels have.
type feature uint8

const (
	featureStatmount    feature = 1 << iota // 6.8
	featureMountSetattr                     // 5.12
	featureStatxMountID                     // 5.8
	featureOpenat2                          // 5.6
)

func newKernel(cfg Config) Mounter { return &kernel{utils: cfg.Interface} }

func (k *kernel) has(f feature) bool { return k.lacks&f == 0 }

func (k *kernel) BootID() (string, error) {
	if id := k.bootID.Load(); id != nil {
		return *id, nil
	}
	data, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	id := strings.TrimSpace(string(data))
	if err == nil {
		k.bootID.Store(&id)
	}
	return id, err
}

// change runs fn on the checked path, once no other change is outstanding there.
func (k *kernel) change(ctx context.Context, op, path string, fn func(path string) error) error {
	_, err := atPath(ctx, k, "change", path, func(path string) (struct{}, error) { return struct{}{}, fn(path) })
	return pathError(op, path, err)
}

// atPath runs fn on the checked path, once no other call of its class is outstanding there.
func atPath[T any](ctx context.Context, k *kernel, class, path string, fn func(path string) (T, error)) (T, error) {
	path, err := checkPath(path)
	if err != nil {
		var zero T
		return zero, err
	}
	return run(ctx, &k.calls, callKey{class: class, path: path}, "", func() (T, error) { return fn(path) })
}

// checkPath drops a final "/" or "/.", which would make the kernel follow a final symlink.
// It does not clean the rest: only the kernel knows what ".." means after a symlink.
func checkPath(path string) (string, error) {
	if !strings.HasPrefix(path, "/") {
		return "", invalid("the path must be absolute")
	} else if err := check.Text("the path", path); err != nil {
		return "", err
	}
	for len(path) > 1 && (strings.HasSuffix(path, "/") || strings.HasSuffix(path, "/.")) {
		path = path[:len(path)-1]
	}
	return path, nil
}

func invalid(why string) error { return check.Invalid(why) }

// pathError names the operation and the path, unless err names a more exact path already.
func pathError(op, path string, err error) error {
	if _, named := err.(*fs.PathError); named || err == nil { //nolint:errorlint // the outermost error is the one that counts
		return err
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func isAny(err error, errnos ...unix.Errno) bool {
	if err == nil {
		return false
	}
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

func isMissing(err error) bool { return isAny(err, unix.ENOENT, unix.ENOTDIR) }

// isDenied says that a system call may be unknown to the kernel or to a seccomp filter.
// A true lack of privilege shows again in the older call that is tried next.
func isDenied(err error) bool { return isAny(err, unix.ENOSYS, unix.EPERM) }

// again repeats a system call that a signal cut short, as FUSE and CIFS allow.
func again(call func() error) error {
	for {
		if err := call(); !isAny(err, unix.EINTR) {
			return err
		}
	}
}

func openAt(dir int, name string, flags int) (fd int, err error) {
	err = again(func() error {
		fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

// pin holds on to what is at name, a symlink included, without opening it.
func pin(dir int, name string) (int, error) { return openAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW) }

// closeFD closes a descriptor that nothing was written to, so that no error matters.
func closeFD(fd int) { _ = unix.Close(fd) }

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
