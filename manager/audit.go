package manager

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/mount"
)

// Audit is Status after a fresh look at the kernel: it shows what Reconcile would find. It calls no
// plugin and changes nothing. Of a volume that is busy, it checks only that each holder's path is mounted.
func (m *Manager) Audit(ctx context.Context) (Status, error) {
	var mu sync.Mutex
	faults := map[*holder]*retry.State{}
	note := func(h *holder, err error) {
		if err == nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		faults[h] = &retry.State{Error: err.Error(), Hung: errors.Is(err, mount.ErrHung)}
	}
	p := newPass(m, minPause)
	p.ifBusy = func(v *volumeEntry) {
		var looks sync.WaitGroup
		for _, h := range m.volumes.holdersOf(v, isReady) {
			looks.Go(func() { note(h, m.checkBusyHolder(h)) })
		}
		looks.Wait()
	}
	p.start(p.volumeVisits(ctx, func(v *volumeEntry) bool { return len(v.holders) > 0 }, func(op *operation) error {
		return op.eachReadyHolder(op.checkHolder, note)
	}))
	p.running.Wait()
	leftovers, err := m.unexplainedPaths()
	err = errors.Join(m.checkOpen(ctx), err)
	if err != nil {
		return Status{}, opError("audit", "", verdict.NoEffect(err))
	}
	mu.Lock()
	defer mu.Unlock()
	s := m.status(faults)
	s.Leftovers = leftovers
	return s, nil
}

// checkHolder is check for every mount that h depends on.
func (op *operation) checkHolder(h *holder) error {
	if _, err := op.check(op.volume.Staging, op.volume.Stage); err != nil {
		return err
	}
	target, err := op.check(h.Target, h.Publish)
	if err != nil || h.View.State == record.None {
		return err
	}
	shown, err := op.check(h.ViewPath, h.View)
	if err != nil {
		return err
	}
	access := op.options(h).Access
	if !view.Enforces(shown.Info, access) {
		return errViewLax
	}
	return op.checkSubPath(access, target, shown)
}

// checkBusyHolder is checkHolder without the volume's lock. It finds only a mount that has gone, or does not answer.
func (m *Manager) checkBusyHolder(h *holder) error {
	now := m.volumes.readHolder(h)
	step := now.Publish
	if now.Path() == now.ViewPath {
		step = now.View
	}
	_, err := m.root.Compare(now.Path(), step, m.boot)
	if errors.Is(err, kernel.ErrReplaced) || now.adopted {
		return nil // the operation in progress may have just mounted it
	}
	return err
}

// unexplainedPaths lists the paths under the root that no record explains.
func (m *Manager) unexplainedPaths() ([]string, error) {
	dirs, err := m.root.List(record.VolumesDir)
	var paths []string
	for _, dir := range dirs {
		for _, suspect := range m.suspectPaths(dir) {
			info, err := m.root.Inspect(suspect)
			if err != nil || info.Kind != mount.Missing {
				paths = append(paths, m.root.Abs(suspect))
			}
		}
	}
	slices.Sort(paths)
	return paths, err
}

// suspectPaths lists what the records do not explain in a volume's directory. A record comes before its path and goes
// after it. So the directory is listed first, then the records read, then the suspects inspected, and no charge is false.
func (m *Manager) suspectPaths(dir string) []string {
	v := m.volumes.pin(path.Base(dir))
	defer m.volumes.unpin(v)
	if m.volumes.readVolume(v).state == volumeAbsent {
		return []string{dir} // it may be a hung mount, so it is not entered
	}
	entries, _ := m.root.List(dir) // it may have been released meanwhile
	known := m.volumes.paths(v).current
	return slices.DeleteFunc(entries, func(entry string) bool { return known[entry] })
}
