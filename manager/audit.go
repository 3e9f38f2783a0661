package manager

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/volkit/volkit/mount"
)

// Audit is Status after a fresh look at the kernel: it shows what Reconcile would find. It calls no
// plugin and changes nothing. A volume that is busy keeps the state that Status gives it.
func (m *Manager) Audit(ctx context.Context) (Status, error) {
	var mu sync.Mutex
	faults := map[*holder]*trouble{}
	p := &pass{m: m, turnWait: minPause}
	p.start(ctx, func(v *vol) bool { return len(v.holders) > 0 }, func(j *job) error {
		var err error
		for _, h := range j.holders(StateReady) {
			if !errors.Is(err, mount.ErrHung) || !j.v.Stage.Mounted { // as in reconcile
				err = j.audit(h)
			}
			if err != nil {
				mu.Lock()
				faults[h] = &trouble{Error: err.Error(), Hung: errors.Is(err, mount.ErrHung)}
				mu.Unlock()
			}
		}
		return nil
	})
	p.running.Wait()
	leftovers, err := m.unexplained()
	if err := errors.Join(m.usable(ctx), err); err != nil {
		return Status{}, failure("audit", "", harmless(err))
	}
	mu.Lock()
	defer mu.Unlock()
	s := m.status(faults)
	s.Leftovers = leftovers
	return s, nil
}

func (j *job) audit(h *holder) error {
	_, err := j.check(j.v.Staging, j.v.Stage)
	if err == nil {
		_, err = j.check(h.Target, h.Publish)
	}
	if err == nil && h.Shown.State != stepNone {
		_, err = j.check(h.View, h.Shown)
	}
	return err
}

// unexplained lists the paths under the root that no record explains.
func (m *Manager) unexplained() (paths []string, _ error) {
	dirs, err := os.ReadDir(m.abs(volumesDir))
	for _, dir := range dirs {
		recorded := path.Join(volumesDir, dir.Name())
		known := func() (known map[string]bool) {
			m.locked(func() {
				if v := m.volumes[dir.Name()]; v != nil && !v.absent() {
					known, _ = v.paths()
				}
			})
			return known
		}
		suspects := []string{recorded} // with no record it may be a hung mount, so it is not entered
		if known() != nil {
			entries, _ := os.ReadDir(m.abs(recorded)) // it may have been released meanwhile
			suspects = suspects[:0]
			for _, entry := range entries {
				suspects = append(suspects, path.Join(recorded, entry.Name()))
			}
		}
		// A record comes before its path and goes after it, so this order makes no false charge.
		explained := known()
		for _, suspect := range suspects {
			if explained[suspect] || explained != nil && suspect == recorded {
				continue
			}
			if info, err := m.inspect(suspect); err != nil || info.Kind != mount.Missing {
				paths = append(paths, m.abs(suspect))
			}
		}
	}
	slices.Sort(paths)
	return paths, err
}
