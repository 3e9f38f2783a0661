package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var _ Checker = (*kernel)(nil)

var (
	debugfs = helper{"debugfs", "e2fsprogs"}
	e2undo  = helper{"e2undo", "e2fsprogs"}
)

// The bits of e2fsck's exit status that are told apart.
const (
	fsckMended   = 1 | 2
	fsckUnmended = 4
)

func (k *kernel) Check(ctx context.Context, device string) error {
	return k.rewrite(ctx, "check", device, func(ctx context.Context, disk *os.File) error {
		found, err := readSuperblock(disk)
		if err != nil {
			return err
		}
		if found.dirtyJournal && !found.hasErrors && k.checkUnused(disk) == nil {
			// A filesystem that failed may have got its mark only as far as the journal.
			// Should this fail, the kernel replays the journal, or says why it cannot.
			_, _ = e2fsck.run(ctx, disk, "-p", "-E", "journal_only", helperDisk)
			found, err = readSuperblock(disk)
		}
		if err != nil || !found.hasErrors {
			return err
		}
		if err := k.checkUnused(disk); err != nil {
			return fmt.Errorf("the filesystem is marked as having errors, and cannot be checked until all that use it have stopped: %w", err)
		}
		return preen(ctx, disk)
	})
}

// preen checks a whole ext filesystem, and makes the repairs that need no human. e2fsck writes as it
// goes, and learns only later that it cannot finish, so what it wrote is then taken back.
func preen(ctx context.Context, disk *os.File) error {
	dir, err := os.MkdirTemp("", "volkit-e2fsck-")
	if err != nil {
		return fmt.Errorf("make room for e2fsck's undo file: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	undo := filepath.Join(dir, "undo")

	out, err := e2fsck.run(ctx, disk, "-f", "-p", "-z", undo, helperDisk)
	status := exitStatus(err)
	switch {
	case err == nil || status > 0 && status&^fsckMended == 0:
		if strings.Contains(out, "/lost+found not found") {
			return removeLostAndFound(ctx, disk)
		}
		return nil
	case status < 0 || status&fsckUnmended == 0:
		return err
	}
	damage := fmt.Errorf("%w: e2fsck: %.400q", ErrDamaged, findings(out))
	if info, err := os.Stat(undo); err != nil || info.Size() == 0 {
		return damage // it wrote nothing
	}
	if _, err := e2undo.run(ctx, disk, undo, helperDisk); err != nil {
		return fmt.Errorf("%w (the safe repairs that it made first remain: %w)", damage, err)
	}
	return damage
}

// findings picks what e2fsck said about the disk from among its advice.
func findings(out string) string {
	var found []string
	for line := range strings.Lines(out) {
		if text, ok := strings.CutPrefix(line, helperDisk+": "); ok {
			found = append(found, strings.TrimSpace(text))
		}
	}
	return strings.Join(found, " ")
}

// removeLostAndFound removes the directory that mkfs or e2fsck has just made, unless it holds
// something. Programs take a volume that has it for one in use, and e2fsck makes it when it needs it.
func removeLostAndFound(ctx context.Context, disk *os.File) error {
	found, err := readSuperblock(disk)
	if err != nil || found.hasQuota { // debugfs would leave the quota's counts wrong
		return err
	}
	_, err = debugfs.run(ctx, disk, "-w", "-R", "rmdir /lost+found", helperDisk)
	if errors.Is(err, exec.ErrNotFound) {
		return nil // some distributions pack it apart, and the filesystem is sound
	}
	return err
}
