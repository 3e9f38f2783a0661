package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// helper is a program, and the package that has it.
type helper struct{ name, pkg string }

var (
	blkid     = helper{"blkid", "util-linux"}
	e2fsck    = helper{"e2fsck", "e2fsprogs"}
	resize2fs = helper{"resize2fs", "e2fsprogs"}
	xfsGrowfs = helper{"xfs_growfs", "xfsprogs"}
)

// helperDisk is how a helper is told of its disk. The true name could be misread:
// e2fsprogs takes what follows a "?" for options, and a name with "=" for a label.
const helperDisk = "/proc/self/fd/3"

// find also looks in the sbin directories, which a service's PATH often lacks.
func (h helper) find() (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + h.name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w: install %s", h.name, exec.ErrNotFound, h.pkg)
}

// run returns all that the helper printed. It is killed when ctx ends.
func (h helper) run(ctx context.Context, disk *os.File, args ...string) (string, error) {
	path, err := h.find()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, path, args...) //nolint:gosec // The programs and their flags are constants.
	cmd.ExtraFiles = []*os.File{disk}
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	output, err := cmd.CombinedOutput()
	out := strings.TrimSpace(string(output))
	if err != nil {
		// Quoted, as it may echo names from the disk.
		err = fmt.Errorf("%s: %w: %.600q", h.name, err, strings.ReplaceAll(oneLine(out), helperDisk, disk.Name()))
		err = withErrno(err, out)
	}
	return out, err
}

// withErrno lets errors.Is see that a helper ran out of room. Its output has to be matched:
// mkfs and the rest exit with one status for every failure, and a full quota leaves no trace to look for.
func withErrno(err error, output string) error {
	output = strings.ToLower(output)
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		if strings.Contains(output, errno.Error()) {
			return &helperError{err: err, errno: errno}
		}
	}
	return err
}

// helperError is a helper's failure, and the errno that it printed.
type helperError struct {
	err   error
	errno syscall.Errno
}

func (e *helperError) Error() string   { return e.err.Error() }
func (e *helperError) Unwrap() []error { return []error{e.err, e.errno} }

// exitStatus is -1 unless err is that of a helper that ran and failed.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
