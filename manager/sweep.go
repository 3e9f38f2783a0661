package manager

import (
	"fmt"
	"log/slog"

	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

// sweep is a look through a volume's directory for what no holder explains. It undoes
// a mount that arrived after its holder left. Anything else is a stray, and is never unmounted.
type sweep struct {
	teardown
	// removeEmpty is for Prune, which alone removes strays that are empty.
	removeEmpty bool
}

// strays is what a sweep has left.
type strays struct {
	count int
	// mounted is the path of one that shows a volume, and so may be in use, or "".
	mounted string
}

func (op sweep) run() (strays, error) {
	var found strays
	entries, err := op.root.List(op.dir())
	if err != nil || len(entries) == 0 {
		return found, err
	}
	known := op.table.paths(op.volume)
	for _, path := range entries {
		if known.current[path] {
			continue
		}
		path, err := op.followUserNote(path)
		if err != nil {
			return found, err
		}
		if path == "" {
			continue
		}
		info, err := op.root.Inspect(path)
		if err != nil {
			return found, err
		}
		if id, isFormer := known.former[path]; isFormer {
			if err := op.undoLateMount(path, info); err != nil {
				return found, fmt.Errorf("a mount for %q arrived late: %w", id, err)
			}
			continue
		}
		found.count++
		if found.mounted == "" && kernel.ShowsVolume(info) {
			found.mounted = path
		}
		op.handleStray(path, info)
	}
	return found, nil
}

// followUserNote returns the stray that an unknown entry stands for: itself or, for a note, a user's view.
// If that view is no longer mounted, it clears up after it and returns "".
func (op sweep) followUserNote(entry string) (string, error) {
	view, uid, isNote := record.ParseUserNote(entry)
	if !isNote {
		return entry, nil
	}
	info, err := op.root.Inspect(view)
	if err != nil || info.Mounted {
		return view, err
	}
	return "", op.clearUserView(entry, view, uid)
}

func (op sweep) undoLateMount(path string, info mount.Info) error {
	if kernel.ShowsVolume(info) {
		op.about(nil).log(op.log, slog.LevelInfo, "undoing a mount that arrived late", slog.String("path", op.root.Abs(path)))
		if err := op.unpublishTarget(nil, path, info); err != nil {
			return err
		}
	}
	op.removeMountPoint(path)
	return nil
}

func (op sweep) handleStray(path string, info mount.Info) {
	if op.removeEmpty && !kernel.ShowsVolume(info) {
		op.removeMountPoint(path)
	} else {
		op.noteLeftover(path, info.Kind != mount.Missing)
	}
}

// orphan sweeps a directory that no volume has. After a loss of state a workload may be using it.
func (op sweep) orphan() error {
	v := op.volume
	if op.table.readVolume(v).state != volumeAbsent {
		return nil // it has been acquired meanwhile
	}
	dir, err := op.root.Inspect(op.dir())
	if err != nil || dir.Kind != mount.Directory || dir.Mounted {
		op.handleStray(op.dir(), dir)
		return err
	}
	strays, err := op.run()
	if err != nil {
		return err
	}
	staging, err := op.root.Inspect(v.Staging)
	if err != nil {
		return err
	}
	if strays.count == 0 { // it is that of an Acquire which died before its intent was on disk
		op.removeEmpty = true
	}
	op.handleStray(v.Staging, staging)
	if op.removeEmpty {
		op.madeDir = false
		_ = op.root.Remove(op.dir()) // whatever keeps it has just been reported
	}
	return nil
}
