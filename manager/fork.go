package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/fork"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// forking is the part of an operation that deals with forks.
//
// To its plugin, all the forks of a volume are one read-only holder: they have the same target, which the first publishes
// and the last unpublishes. Each has a copy of that step on record. Each then has its own overlay, and any view is of that.
type forking struct{ *operation }

func isFork(h *holder) bool { return h.ForkPath != "" }

func layersOf(root kernel.Root, forkPath string, access record.Access) fork.Layers {
	return fork.Layers{Dir: root.Abs(record.LayersPath(forkPath)), Path: root.Abs(forkPath), Size: access.OverlaySize, IDMap: access.IDMap}
}

func (op forking) layers(h *holder) fork.Layers {
	return layersOf(op.root, h.ForkPath, op.options(h).Access)
}

// sharers returns the other holders that are owed an unpublish of h's target. Only a fork has any.
func (op forking) sharers(h *holder) []*holder {
	if !isFork(h) {
		return nil
	}
	return op.table.holdersOf(op.volume, func(other *holder) bool { return other != h && isFork(other) && other.Publish.NeedsUndo() })
}

// isTargetShared reports whether another fork needs h's target, be it one that has lost its record.
func (op forking) isTargetShared(h *holder) bool {
	if !isFork(h) {
		return false
	}
	if len(op.sharers(h)) > 0 {
		return true
	}
	entries, _ := op.root.List(op.dir()) // the sweep before an unstage reports that
	known := op.table.paths(op.volume).current
	return slices.ContainsFunc(entries, func(entry string) bool {
		forkPath, isLayers := record.ForkOfLayers(entry)
		if !isLayers || known[entry] {
			return false
		}
		overlay, err := op.root.Inspect(forkPath)
		return err != nil || overlay.Mounted
	})
}

// joinPublish gives a fork the publish that another has made in this boot.
func (op forking) joinPublish(h *holder) {
	if h.Publish.Holds(op.boot) {
		return
	}
	for _, other := range op.sharers(h) {
		if other.Publish.Holds(op.boot) {
			op.table.markPublished(h, other.Publish)
			return
		}
	}
}

// sharePublish tells the other forks of a new mount at their target, which they would take for a foreign one.
func (op forking) sharePublish(h *holder) {
	for _, other := range op.sharers(h) {
		op.setStep(other, &other.Publish, h.Publish)
	}
}

// ensure mounts h's overlay over the target, unless the kernel shows it intact, and returns what it shows.
func (op forking) ensure(h *holder, lower kernel.Resolved) (kernel.Resolved, error) {
	if err := op.protect(h, lower); err != nil {
		return kernel.Resolved{}, err
	}
	shown, err := op.checkOverlay(h, lower)
	if !verdict.IsAny(err, kernel.ErrGone, mount.ErrDead, errLowerReplaced) {
		return shown, err
	}
	// An overlay that is in place and not on record was mounted before a crash, or before the record was lost.
	// A workload may be using it.
	shown, err = op.root.Resolve(h.ForkPath)
	if err != nil {
		return shown, verdict.NoEffect(err)
	}
	if h.Fork.Holds(op.boot) || !shown.Mounted {
		shown, err = op.mount(h, lower)
		if err != nil {
			return shown, err
		}
	}
	op.update(h, func() {
		h.Fork = kernel.Done(shown.Info, op.boot)
		h.LowerID = lower.FileID
	})
	return shown, nil
}

// protect refuses a target that cannot be a lower layer, and makes it read-only if the plugin has not.
// Overlayfs itself never writes to a lower layer, so one that is no mount of its own is left as it is.
func (op forking) protect(h *holder, lower kernel.Resolved) error {
	switch {
	case lower.Kind != mount.Directory:
		return verdict.Refusef(errors.ErrUnsupported, "only a directory can be forked, and the plugin published a %v", lower.Kind)
	case lower.IDMapped && !op.options(h).IDMap.IsZero():
		return verdict.Refusef(errors.ErrUnsupported, "the plugin's mount has an ID map already, and cannot take a second: leave the map out")
	case lower.ReadOnly || !lower.Mounted || lower.Linked:
		return nil
	}
	return op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error { return view.Restrict(ctx, mounter, lower) })
}

var errLowerReplaced = errors.New("the volume has been mounted anew, and the fork has the old mount beneath it")

// checkOverlay is check for h's overlay.
func (op forking) checkOverlay(h *holder, lower kernel.Resolved) (kernel.Resolved, error) {
	shown, err := op.check(h.ForkPath, h.Fork)
	if err == nil && lower.FileID != h.LowerID {
		return shown, errLowerReplaced
	}
	if err == nil {
		err = op.layers(h).ProbeCap(op.root)
	}
	return shown, err
}

// mount first takes down what is left of an earlier overlay, as two must not share an upper directory.
func (op forking) mount(h *holder, lower kernel.Resolved) (kernel.Resolved, error) {
	if err := op.db.Wait(op.lifetime, op.intent); err != nil { // or a crash would leave layers that no holder explains
		return kernel.Resolved{}, volume.Postpone(err)
	}
	again := h.Fork.State != record.None || op.table.readHolder(h).inUse
	if again {
		if err := op.takeDown(h); err != nil {
			return kernel.Resolved{}, err
		}
	}
	err := op.mountOver(h, h.ForkPath, func() error {
		return op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error { return op.layers(h).Mount(ctx, mounter, lower) })
	})
	if err != nil {
		return kernel.Resolved{}, fmt.Errorf("cannot fork the volume: %w", err)
	}
	if again {
		op.remounted = append(op.remounted, h)
	}
	shown, err := op.root.Resolve(h.ForkPath)
	if err == nil && !shown.Mounted {
		err = verdict.Refusef(ErrNotMounted, "the Mounter says it mounted an overlay at %q, and shows none", shown.Path)
	}
	return shown, err
}

// takeDown unmounts a fork that is to be mounted again. Any other holder it leaves alone.
func (op forking) takeDown(h *holder) error {
	if !isFork(h) {
		return nil
	}
	if err := op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error { return op.unmount(ctx, mounter, h) }); err != nil {
		return err
	}
	op.setStep(h, &h.View, record.Step{})
	if !h.Fork.Holds(op.boot) {
		return nil
	}
	op.setStep(h, &h.Fork, record.Step{State: record.InDoubt})
	return op.flush() // or after a crash the next overlay would count as a foreign mount
}

// unmount removes h's view and overlay, and keeps its writes.
func (op forking) unmount(ctx context.Context, mounter mount.Mounter, h *holder) error {
	if h.ViewPath != "" {
		if err := view.Remove(ctx, mounter, op.root.Abs(h.ViewPath)); err != nil {
			return err
		}
	}
	return op.layers(h).Unmount(ctx, mounter)
}

// applyGroup gives h's path to its group. That changes only the fork, so the plugin has no say in it.
func (op forking) applyGroup(h *holder) error {
	now := op.table.readHolder(h)
	if !now.Options.HasGroup {
		return nil
	}
	return op.setGroup(mount.GroupRequest{Path: op.root.Abs(now.Path()), GID: now.Options.Group})
}

// maxDiscards bounds the forks that one operation takes down at once.
const maxDiscards = 64

// discard unmounts a fork that is being released, and deletes its writes. It does the same for the forks that wait
// behind it: each unmount syncs the root's filesystem and waits for the kernel, and those waits overlap.
func (op forking) discard(h *holder) error {
	if h.discarded {
		return nil
	}
	waiting := op.table.holdersOf(op.volume, func(other *holder) bool {
		return other != h && isFork(other) && other.state == holderReleasing && other.Retry == nil && !other.discarded
	})
	batch := append([]*holder{h}, waiting[:min(len(waiting), maxDiscards-1)]...)
	errs := make([]error, len(batch))
	err := op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error {
		var all sync.WaitGroup
		for i, member := range batch {
			all.Go(func() { errs[i] = op.discardOne(ctx, mounter, member) })
		}
		all.Wait()
		if errs[0] != nil {
			return errs[0]
		}
		return fork.SyncDir(op.root.Abs(op.dir())) // or after a power cut the writes could outlive their record
	})
	if err != nil {
		return err
	}
	op.update(nil, func() {
		for i, member := range batch {
			member.discarded = errs[i] == nil // another's own release tries again, and reports why it fails
		}
	})
	return nil
}

func (op forking) discardOne(ctx context.Context, mounter mount.Mounter, h *holder) (err error) {
	defer plugincall.Recover(op.log, &err)
	op.awaitReleaseIntent(ctx, op.table, h)
	if err := op.unmount(ctx, mounter, h); err != nil {
		return err
	}
	return op.layers(h).Delete(ctx, mounter)
}

// forceDiscard is discard for a forced release. Writes that cannot be deleted become a leftover.
func (op *forcedRelease) forceDiscard() error {
	h := op.holder
	forks := forking{op.operation}
	failure := forks.discard(h)
	if failure == nil {
		return nil
	}
	paths := []string{h.ViewPath}
	for _, path := range forks.layers(h).Mounts() {
		paths = append(paths, op.root.Rel(path))
	}
	if err := op.override(failure, paths...); err != nil {
		return err
	}
	if err := forks.discard(h); err != nil {
		op.warn("the fork's writes are not all deleted", h, logging.Error(err))
		op.noteLeftover(record.LayersPath(h.ForkPath), true)
	}
	return nil
}
