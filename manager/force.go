package manager

import (
	"context"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

// Force makes a release end whatever the plugin answers. The plugin is still asked; where it fails, the
// manager unmounts by itself, lazily if the mount is busy, and forgets the record. It deletes
// nothing that the plugin left; a fork's writes still go with it. A volume that may still be in use is not detached, so the driver
// may go on believing it attached here. Only an in-process plugin that ignores its context can
// hold a forced release up, until its call returns or the manager is opened again.
//
// For what it does to a delete, see [Manager.Delete].
func Force() ReleaseOption { return func(o *releaseOptions) { o.force = true } }

// forcedStepTimeout is how long a forced release or delete waits for each call before it does without.
const forcedStepTimeout = 10 * time.Second

// forcedTimeout shortens a step timeout, so that a forced task ends in time to do without its calls.
func forcedTimeout(caller context.Context, timeout time.Duration) time.Duration {
	timeout = min(timeout, forcedStepTimeout)
	if deadline, ok := caller.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/4) // three calls, and time to unmount
	}
	return timeout
}

// interruptLocked cancels the call that has the volume's lock, unless a holder that stays may want its result.
func (v *volumeEntry) interruptLocked() {
	if v.findHolderLocked(isNotReleasing) == nil {
		v.lock.Interrupt(oplock.Normal)
	} else {
		v.lock.Interrupt(oplock.Low)
	}
}

// forcedRelease is a release that goes on after errors.
type forcedRelease struct {
	teardown
	holder *holder
	// stillInUse says that a process may have kept a mount, so the storage must not be taken from beneath it.
	stillInUse bool
}

func (op *forcedRelease) run() error {
	h := op.holder
	switch op.table.readHolder(h).state {
	case holderReleasing:
		if err := op.forceUnpublish(); err != nil {
			return err
		}
	case holderUnpublished:
	default:
		return nil // another call has finished it, or it has been acquired again
	}
	if !op.table.readVolume(op.volume).idle {
		op.forgetUnpublished()
		return nil
	}
	// Force speaks for this holder alone, so a mount that may be another's keeps the volume up.
	strays, err := sweep{teardown: op.teardown}.run()
	if err != nil || strays.mounted != "" {
		op.forgetUnpublished()
		_ = op.finishReleases() // records why it cannot finish
		return nil
	}
	if err := op.forceUnstage(); err != nil {
		return err
	}
	if err := op.forceDetach(); err != nil {
		return err
	}
	op.table.clearDamage(op.volume, true)
	return op.tearDownIfIdle(h)
}

func (op *forcedRelease) forceUnpublish() error {
	h := op.holder
	if isFork(h) {
		if err := op.forceDiscard(); err != nil {
			return err
		}
	}
	if failure := op.unpublish(h); failure != nil {
		paths := []string{h.ViewPath}
		if !(forking{op.operation}).isTargetShared(h) {
			paths = append(paths, h.Target)
		}
		if err := op.override(failure, paths...); err != nil {
			return err
		}
		if err := op.letUserGo(h); err != nil { // its note stays, so a sweep tries again
			op.warn("the user's access is not taken back yet", h, logging.Error(err))
		}
		if op.usage.Traits.Unmounted { // the kernel cannot say otherwise
			op.stillInUse = true
		}
		op.update(h, func() {
			h.Publish = record.Step{}
			h.View = record.Step{}
			h.Miscounted = true
		})
	}
	op.table.markUnpublished(h)
	return nil
}

func (op *forcedRelease) forceUnstage() error {
	failure := mount.ErrBusy
	if !op.stillInUse {
		failure = op.unstage(op.holder)
	}
	if failure == nil {
		return nil
	}
	return op.override(failure, op.volume.Staging)
}

func (op *forcedRelease) forceDetach() error {
	failure := mount.ErrBusy
	if !op.stillInUse {
		failure = op.detach(op.holder)
	}
	if failure == nil || !op.volume.Attach.NeedsUndo() {
		return nil
	}
	return op.override(failure)
}

// override stands in for a step that failed: it unmounts the step's paths, and removes their mount points.
func (op *forcedRelease) override(failure error, paths ...string) error {
	if op.closed() {
		return ErrClosed
	}
	h := op.holder
	op.warn("forcing past a failed step", h, logging.Error(failure))
	if noAnswer(failure) {
		op.update(h, func() { h.MayMountLate = true })
	}
	for _, path := range paths {
		if path == "" {
			continue
		}
		busy, err := op.root.ForceUnmount(path)
		if busy {
			op.stillInUse = true
			op.update(nil, func() { op.volume.BusyInBoot = op.boot })
		}
		if err != nil {
			return err
		}
		op.removeMountPoint(path)
	}
	return nil
}
