package manager

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// vet makes the checks on a newcomer that need I/O, before anything is recorded.
// A holder that exists has passed them, and keeps its place even if its class has changed.
func (m *Manager) vet(ctx context.Context, w *wish) error {
	var exists bool
	if m.locked(func() { exists = m.holder(w.Holder) != nil }); exists {
		return nil
	}
	// A target that is there already belongs to a holder that lost its record. A workload
	// may be running on it, so the very first record must say that it is not to be undone.
	info, err := m.inspect(w.target)
	if w.found = occupied(info, w.use); err != nil || w.found {
		return harmless(err)
	}
	if exclusive(w.use.Spec) {
		if err := m.unclaimed(w); err != nil {
			return err
		}
	}
	if err := m.allowAcquire(ctx, w); err != nil {
		return err
	}
	return m.place(ctx, w)
}

func occupied(target mount.Info, u *use) bool {
	return present(target) || u.Traits.Unmounted && target.Kind != mount.Missing
}

// unclaimed refuses a volume for one workload while a holder that lost its record may have it.
func (m *Manager) unclaimed(w *wish) error {
	dir := path.Dir(w.target)
	entries, err := os.ReadDir(m.abs(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return volume.Postpone(err)
	}
	var known map[string]bool
	var former map[string]Holder
	m.locked(func() {
		v := m.volumes[w.key]
		if v == nil {
			v = newVol(w.key)
		}
		known, former = v.paths()
	})
	for _, entry := range entries {
		recorded := path.Join(dir, entry.Name())
		if _, left := former[recorded]; left || known[recorded] {
			continue
		}
		info, err := m.inspect(recorded)
		if err != nil {
			return harmless(err)
		}
		var admitted bool // since the paths were listed
		m.locked(func() { admitted = m.volumes[w.key] != nil && m.volumes[w.key].holders[entry.Name()] != nil })
		if present(info) && !admitted {
			return refusef(volume.ErrConflict, "the volume admits one workload, and %q belongs to no known holder; acquire that holder again first, or unmount it", m.abs(recorded))
		}
	}
	return nil
}

// adopt is the first work for a new holder. If its target was found in place, every step may have been taken.
func (j *job) adopt(h *holder) error {
	v := j.v
	for _, recorded := range []string{v.Staging, h.Target, h.View} {
		j.leftover(recorded, false)
	}
	if h.adopting {
		info, err := j.m.inspect(h.Target)
		j.update(h, func() {
			if err == nil && !occupied(info, j.use) { // it was a holder on its way out
				h.Publish.State, h.inUse, h.adopting = stepNone, false, false
				if h.Phase == StateReady {
					h.Phase = StateAcquiring
				}
				return
			}
			for _, s := range []*step{&v.Attach, &v.Stage} {
				if s.State == stepNone {
					s.State = stepDoubt
				}
			}
		})
	}
	return j.mkdir(v.dir())
}
