package manager

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
)

func (j *job) removeDirs(*holder) error {
	j.remove(j.v.Staging)
	j.removeVolumeDir()
	return nil
}

func (j *job) removeVolumeDir() {
	_ = j.m.cfg.Mounter.Remove(j.m.patience(), j.m.abs(j.v.dir())) // whatever keeps it is a leftover in its own right
}

// remove deletes a mount point. One that holds data is kept, and becomes a leftover.
func (j *job) remove(recorded string) {
	if err := j.m.cfg.Mounter.Remove(j.m.patience(), j.m.abs(recorded)); !unanswered(err) {
		j.leftover(recorded, err != nil)
	}
}

func (j *job) leftover(recorded string, present bool) {
	var news bool
	j.m.locked(func() { news = j.m.setLeftover(recorded, present) })
	if news && present {
		j.leftovers = append(j.leftovers, j.m.abs(recorded))
		j.m.log.Warn("keeping unknown content", zap.String("path", j.m.abs(recorded)))
	}
}

// stray is something in a volume's directory that no record explains.
type stray struct {
	path    string
	mounted bool
}

// sweep undoes mounts that arrived after their holder left, and returns the strays.
func (j *job) sweep() (strays []stray, _ error) {
	m, v := j.m, j.v
	entries, err := os.ReadDir(m.abs(v.dir()))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, nil
	}
	var known map[string]bool
	var former map[string]Holder
	m.locked(func() { known, former = v.paths() })
	for _, entry := range entries {
		recorded := path.Join(v.dir(), entry.Name())
		if known[recorded] {
			continue
		}
		info, err := j.m.inspect(recorded)
		if err != nil {
			return nil, err
		}
		holder, left := former[recorded]
		if !left {
			strays = append(strays, stray{recorded, present(info)})
			j.unknown(recorded, info)
			continue
		}
		if present(info) {
			m.log.Info("undoing a mount that arrived late", append(j.fields(nil), zap.String("path", m.abs(recorded)))...)
			if err := j.tearDown(nil, recorded, info); err != nil {
				return nil, fmt.Errorf("a mount for %q arrived late: %w", holder, err)
			}
		}
		j.remove(recorded)
	}
	return strays, nil
}

// unknown deals with a path that no record explains.
func (j *job) unknown(recorded string, info mount.Info) {
	if j.tidy && !present(info) {
		j.remove(recorded)
	} else {
		j.leftover(recorded, info.Kind != mount.Missing)
	}
}

// orphan deals with a directory that no volume has. After a loss of state
// a workload may be using it, so it is never unmounted.
func (j *job) orphan() error {
	m, v := j.m, j.v
	var claimed bool
	if m.locked(func() { claimed = !v.absent() }); claimed {
		return nil
	}
	dir, err := m.inspect(v.dir())
	if err != nil || dir.Kind != mount.Directory || dir.Mounted {
		j.unknown(v.dir(), dir)
		return err
	}
	strays, err := j.sweep()
	if err != nil {
		return err
	}
	staging, err := m.inspect(v.Staging)
	if err != nil {
		return err
	}
	// With nothing else in it, the directory is that of an Acquire which died before its intent was on disk.
	j.tidy = j.tidy || len(strays) == 0
	if j.unknown(v.Staging, staging); j.tidy {
		j.removeVolumeDir()
	}
	return nil
}
