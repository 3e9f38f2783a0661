package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// ensureMounted brings h up, or back up, and tells the embedder of each running holder whose mount is new.
func (op *operation) ensureMounted(h *holder) error {
	firstTime := h.Publish.State == record.None && !op.volume.Stage.NeedsUndo()
	err := op.takeSteps(h)
	// A repair is a fresh start, which a first time has just had. For an ephemeral volume it would delete the data.
	if needsRepair(err) && !firstTime && !op.usage.Traits.Ephemeral {
		err = repairing{op}.repair(h, err)
	}

	for _, remounted := range op.remounted {
		now := op.table.readHolder(remounted)
		running := now.inUse && isReady(&now)
		succeeded := now.Publish.State == record.Done && (remounted != h || err == nil)
		if running && succeeded && !slices.Contains(op.report.Repaired, Holder(now.HolderID)) {
			op.report.Repaired = append(op.report.Repaired, Holder(now.HolderID))
			op.announce(EventRepaired, remounted, nil)
		}
	}
	op.remounted = nil
	return err
}

// needsRepair reports whether repeating a step cannot help: plugins say OK over a dead or forgotten mount.
func needsRepair(err error) bool { return verdict.IsAny(err, mount.ErrDead, errStale) }

// repairing is the part of an operation that replaces a mount which repeating a step would leave as it is.
type repairing struct{ *operation }

// repair undoes steps and takes them again, after takeSteps has failed with err. It goes no
// deeper than it must: first a new publish, then a new stage. It takes no working mount from anyone.
func (op repairing) repair(h *holder, err error) error {
	if err := op.checkHostPathExists(h); err != nil {
		return err
	}
	sharing := slices.Concat(forking(op).sharers(h), op.sharersOfDeadDevice(h), []*holder{h})
	hasMount := func(h *holder) bool { return !op.hasNothingToLose(h) }
	if h.Publish.NeedsUndo() && !slices.ContainsFunc(sharing, hasMount) {
		if err := op.unpublishForRepair(sharing...); err != nil {
			return err
		}
		err = op.takeSteps(h)
		if isOwnOutcome(err) {
			op.bringBack(sharing, h)
		}
		if !needsRepair(err) {
			return err
		}
	}
	if !op.volume.Stage.NeedsUndo() {
		return err
	}

	all := op.table.holdersOf(op.volume, anyHolder)
	for _, other := range all {
		if other.Publish.NeedsUndo() && !op.hasNothingToLose(other) {
			return volume.Postpone(fmt.Errorf("%w; staging it afresh has to wait until holder %q is released", err, other.HolderID))
		}
	}
	if err := op.unpublishForRepair(all...); err != nil {
		return err
	}
	if err := op.undoPastDeadMount(op.volume.Staging, func() error { return teardown(op).unstage(h) }); err != nil {
		return err
	}
	err = op.takeSteps(h)
	if isOwnOutcome(err) {
		op.bringBack(all, h)
	}
	return err
}

// checkHostPathExists keeps a repair in the background from making a deleted host path again: its owner may be about to put it back.
func (op repairing) checkHostPathExists(h *holder) error {
	if op.table.readHolder(h).acquirers > 0 {
		return nil
	}
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	traits, err := describe(plugin, op.usage.Spec) // the record lacks the path
	path := traits.HostPath
	if err != nil || path == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(op.lifetime, op.cfg.ProbeTimeout)
	defer cancel()
	if info, err := op.cfg.Mounter.Inspect(ctx, path); err == nil && info.Kind == mount.Missing {
		return verdict.Postponef(ErrNotMounted, "%q no longer exists: put it back, or repeat the acquire", path)
	}
	return nil
}

// sharersOfDeadDevice returns the other holders of a block volume whose device is dead. A plugin cannot replace it while any target shows it.
func (op repairing) sharersOfDeadDevice(h *holder) []*holder {
	if !op.usage.Spec.Block {
		return nil
	}
	return slices.DeleteFunc(op.table.holdersOf(op.volume, isReady), func(other *holder) bool {
		_, err := op.check(other.Target, other.Publish)
		return other == h || !errors.Is(err, mount.ErrDead)
	})
}

// isOwnOutcome reports whether the result of one holder's steps leaves the others free to take theirs.
func isOwnOutcome(err error) bool { return err == nil || errors.Is(err, mount.ErrBusy) }

// undoPastDeadMount runs undo, and again if a dead mount at path was in its way. A process that has its working directory
// there may stay for ever, and has nothing left to lose. While the driver is away the mount stays, as a bare path would take writes.
func (op repairing) undoPastDeadMount(path string, undo func() error) error {
	err := undo()
	if err == nil || noAnswer(err) || errors.Is(err, registry.ErrNoPluginMatched) {
		return err
	}
	if detached := op.root.DetachDead(path); !detached {
		return err
	}
	return undo()
}

// bringBack mounts the ready holders again that were unpublished for the repair of h.
func (op repairing) bringBack(holders []*holder, h *holder) {
	for _, other := range holders {
		if other != h && op.table.readHolder(other).Phase == record.Ready {
			op.recordResult(other, op.takeSteps(other))
		}
	}
}

// hasNothingToLose reports whether h certainly has no working mount.
func (op repairing) hasNothingToLose(h *holder) bool {
	if isFork(h) {
		// An overlay answers for its upper layer alone, and goes on working if its lower one is only unmounted.
		if _, err := op.check(h.Target, h.Publish); errors.Is(err, mount.ErrDead) {
			return true
		}
		if _, err := op.check(h.ForkPath, h.Fork); !verdict.IsAny(err, kernel.ErrGone, mount.ErrDead) {
			return false
		}
	}
	_, err := op.check(h.ViewPath, h.View)
	if !verdict.IsAny(err, kernel.ErrGone, mount.ErrDead) {
		return false
	}
	mustMount := !op.usage.Traits.Unmounted
	target, err := op.root.Resolve(h.Target)
	switch {
	case err != nil:
		return errors.Is(err, mount.ErrDead)
	case target.Kind == mount.Missing:
		return mustMount || h.Publish.FileID != 0
	case !target.ShowsVolume():
		return mustMount
	case op.showsBareStaging(target), op.showsUnknownMount(h, target):
		return true
	}
	return errors.Is(op.root.Probe(target.Path), mount.ErrDead)
}

// unpublishForRepair unpublishes holders that are to be published again. They stay ready,
// so their doubt must be on disk first, or after a crash they would vouch for their steps.
func (op repairing) unpublishForRepair(holders ...*holder) error {
	for _, h := range holders {
		if h.Publish.State == record.Done {
			op.setProgress(h, &h.Publish, record.InDoubt)
		}
	}
	if err := op.flush(); err != nil {
		return err
	}
	for _, h := range holders {
		if err := op.removeOwnMounts(h); err != nil {
			return err
		}
		if err := op.undoPastDeadMount(h.Target, func() error { return teardown(op).unpublishFromPlugin(h) }); err != nil {
			return err
		}
	}
	return nil
}

// removeOwnMounts takes down what the manager has mounted over h's target.
func (op repairing) removeOwnMounts(h *holder) error {
	if !isFork(h) {
		return op.undoPastDeadMount(h.ViewPath, func() error { return teardown(op).removeView(h) })
	}
	// A fork that is in use cannot be detached, as the next overlay would share its upper directory.
	// It does not keep the target busy, so it stays as it is, and only its own repair has to wait.
	err := forking(op).takeDown(h)
	if errors.Is(err, mount.ErrBusy) {
		return nil
	}
	if err != nil {
		return err
	}
	return teardown(op).removeView(h)
}

// mountOver runs cover, which mounts on one of h's paths. What a workload has written to the bare path is kept and reported.
func (op *operation) mountOver(h *holder, path string, cover func() error) error {
	bare, err := op.root.WatchBare(path, op.cfg.now())
	if err == nil {
		err = cover()
	} else {
		err = verdict.NoEffect(err)
	}
	aside, rescueErr := bare.Close()
	if aside != "" {
		teardown{op}.noteLeftover(path, false)
		teardown{op}.noteLeftover(aside, true)
		op.announce(EventSetAside, h, fmt.Errorf("what was written while the volume was not mounted is kept in %s", op.root.Abs(aside)))
	}
	if rescueErr != nil {
		op.announce(EventSetAside, h, fmt.Errorf("what was written while the volume was not mounted is still beneath the mount: %w", rescueErr))
	}
	return err
}
