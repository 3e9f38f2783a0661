package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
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
		err = fmt.Errorf("%s: %w: %.600q", h.name, err, strings.ReplaceAll(out, helperDisk, disk.Name()))
	}
	return out, err
}

// exitStatus is -1 unless err is that of a helper that ran and failed.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
