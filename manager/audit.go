package manager

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/aside"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/grant"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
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
	a := auditor{env: m.env, volumes: m.volumes}
	p := newPass(m, minPause)
	p.ifBusy = func(v *volumeEntry) {
		var looks sync.WaitGroup
		for _, h := range m.volumes.holdersOf(v, isReady) {
			looks.Go(func() { note(h, a.checkBusyHolder(h)) })
		}
		looks.Wait()
	}
	p.start(p.volumeVisits(ctx, func(v *volumeEntry) bool { return len(v.holders) > 0 }, func(op *operation) error {
		return op.eachReadyHolder(op.checkHolder, note)
	}))
	p.running.Wait()
	leftovers, err := a.unexplainedPaths()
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
	if err == nil && isFork(h) {
		target, err = forking{op}.checkOverlay(h, target)
	}
	if err != nil || h.View.State == record.None && !op.options(h).OfView().NeedsView() {
		return err
	}
	access := op.options(h).OfView()
	if _, err := op.checkView(h, access, target); err != nil || !access.HasUser {
		return err
	}
	return grant.Check(op.root.Dir, access.User)
}

// auditor compares the records with the kernel without taking a volume's lock.
type auditor struct {
	*env
	volumes *volumeTable
}

// checkBusyHolder is checkHolder without the volume's lock. It finds only a mount that has gone, or does not answer.
func (a auditor) checkBusyHolder(h *holder) error {
	now := a.volumes.readHolder(h)
	step := now.Publish
	switch now.Path() {
	case now.ViewPath:
		step = now.View
	case now.ForkPath:
		step = now.Fork
	}
	_, err := a.root.Compare(now.Path(), step, a.boot)
	if errors.Is(err, kernel.ErrReplaced) || now.adopted {
		return nil // the operation in progress may have just mounted it
	}
	return err
}

// unexplainedPaths lists the paths under the root that no record explains.
func (a auditor) unexplainedPaths() ([]string, error) {
	dirs, err := a.root.List(record.VolumesDir)
	suspects := a.suspectViews()
	for _, dir := range dirs {
		suspects = append(suspects, a.suspectPaths(dir)...)
	}
	var paths []string
	for _, suspect := range suspects {
		info, err := a.root.Inspect(suspect)
		if err != nil || info.Kind != mount.Missing {
			paths = append(paths, a.root.Abs(suspect))
		}
	}
	slices.Sort(paths)
	return paths, err
}

// suspectPaths lists what the records do not explain in a volume's directory. A record comes before its path and goes
// after it. So the directory is listed first, then the records read, then the suspects inspected, and no charge is false.
func (a auditor) suspectPaths(dir string) []string {
	v := a.volumes.pin(path.Base(dir))
	defer a.volumes.unpin(v)
	if a.volumes.readVolume(v).state == volumeAbsent {
		return a.orphanPaths(dir)
	}
	entries, _ := a.root.List(dir) // it may have been released meanwhile
	known := a.volumes.paths(v).current
	return slices.DeleteFunc(entries, func(entry string) bool {
		_, _, isNote := record.ParseUserNote(entry) // suspectViews has what it stands for
		return known[entry] || isNote
	})
}

// orphanPaths is suspectPaths for a directory that no volume has. It stands for all that it holds, but for writes that were set aside.
func (a auditor) orphanPaths(dir string) []string {
	info, err := a.root.Inspect(dir)
	if err != nil || info.Kind != mount.Directory || info.Mounted {
		return []string{dir} // it may be a hung mount, so it is not entered
	}
	entries, _ := a.root.List(dir) // it may have gone meanwhile
	paths := slices.DeleteFunc(slices.Clone(entries), func(entry string) bool { return !aside.Is(entry) })
	if len(paths) == 0 || len(paths) < len(entries) {
		paths = append(paths, dir)
	}
	return paths
}

// suspectViews is suspectPaths for the users' directories.
func (a auditor) suspectViews() []string {
	dirs, _ := a.root.List(record.UsersDir) // each of these may go with a release meanwhile
	var entries []string
	for _, dir := range dirs {
		views, _ := a.root.List(dir)
		entries = append(entries, views...)
	}
	known := map[string]bool{}
	a.volumes.each(func(v *volumeEntry) {
		for _, h := range v.holders {
			known[h.ViewPath] = true
		}
	})
	return slices.DeleteFunc(entries, func(entry string) bool { return known[entry] })
}
