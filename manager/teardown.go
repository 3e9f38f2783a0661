package manager

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// teardown is the part of an operation that undoes steps: every unpublish, then the unstage, then the detach, each only
// after the one before has succeeded. An inverse is sent for any step that may have been taken, and the kernel judges it.
type teardown struct{ *operation }

const (
	// maxLayers bounds the calls that one teardown spends on stacked mounts.
	maxLayers = 64
	// maxTries is how often an inverse is tried, to tell a plugin's habit from a passing fault.
	maxTries = 3
	// detachSpacing is the least time between two tries of a detach that count.
	detachSpacing = 5 * time.Second
)

// release takes h as far down as the other holders allow.
func (op teardown) release(h *holder) error {
	state := op.table.readHolder(h).state
	if state != holderReleasing && state != holderUnpublished {
		return nil // another call has finished it, or it has been acquired again
	}
	op.awaitReleaseIntent(op.lifetime, op.table, h)
	if state == holderReleasing {
		var err error
		if isFork(h) {
			err = forking(op).discard(h)
		}
		if err == nil {
			err = op.unpublish(h)
		}
		if err != nil {
			op.recordResult(h, err)
			return err
		}
		op.table.markUnpublished(h)
	}
	return op.leaveVolume(h)
}

// leaveVolume ends the release of h, which is unpublished.
func (op teardown) leaveVolume(h *holder) error {
	err := op.tearDownIfIdle(h)
	if errors.Is(err, errDetachOwed) { // by the volume: the holder has gone
		op.recordResult(nil, err)
		return nil
	}
	if err != nil {
		op.recordResult(h, err)
	}
	return err
}

// finishReleases does all the teardown that the volume is owed.
func (op teardown) finishReleases() error {
	releasing := op.table.holdersOf(op.volume, isReleasing)
	if len(releasing) == 0 && op.table.readVolume(op.volume).idle {
		err := op.tearDownIfIdle(nil)
		op.recordResult(nil, err)
		if errors.Is(err, errDetachOwed) { // it shows as remaining, and is an error once it is given up
			return nil
		}
		return err
	}
	var errs []error
	for _, h := range releasing {
		errs = append(errs, op.release(h))
	}
	return errors.Join(errs...)
}

// tearDownIfIdle takes the volume down if no holder needs it, then forgets the holders that are unpublished.
// last is the holder on whose behalf it works, if any.
func (op teardown) tearDownIfIdle(last *holder) error {
	v := op.volume
	steps := []struct {
		undo func(*holder) error
		// unmounts says that the kernel would show after a crash that the step was taken, so it is safe even on a full disk.
		unmounts bool
	}{
		{undo: op.unstage, unmounts: v.Stage.Mounted},
		{undo: op.detach},
		{undo: op.removeDir},
	}
	for _, step := range steps {
		// A newcomer may arrive between any two steps, and then takes the volume as it is.
		now := op.table.readVolume(v)
		if !now.idle {
			break
		}
		if now.state == volumeDamaged {
			return errVolumeDamaged
		}
		if !step.unmounts && (v.Stage.NeedsUndo() || v.Attach.NeedsUndo()) {
			if err := op.db.Wait(op.lifetime, now.ticket); err != nil {
				return err
			}
		}
		err := step.undo(last)
		if errors.Is(err, errDetachOwed) {
			op.forgetUnpublished()
		}
		if err != nil {
			return err
		}
	}
	op.table.markDown(v)
	op.forgetUnpublished()
	return nil
}

func (op *operation) forgetUnpublished() {
	for _, h := range op.table.forgetUnpublished(op.volume) {
		op.report.Released = append(op.report.Released, Holder(h.HolderID))
		if op.table.readHolder(h).inUse { // nobody has heard of any other
			op.announce(EventReleased, h, nil)
		}
	}
}

// unpublish removes h's view, its mount and its mount point. A fork's overlay has gone by then.
func (op teardown) unpublish(h *holder) error {
	if err := op.removeView(h); err != nil {
		return err
	}
	return op.unpublishFromPlugin(h)
}

func (op teardown) removeView(h *holder) error {
	if h.ViewPath == "" {
		return nil
	}
	err := op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error {
		return view.Remove(ctx, mounter, op.root.Abs(h.ViewPath))
	})
	if err != nil {
		return err
	}
	return op.letUserGo(h)
}

// unpublishFromPlugin is the part of unpublish that concerns h's target.
func (op teardown) unpublishFromPlugin(h *holder) error {
	if forking(op).isTargetShared(h) { // the last fork unpublishes
		op.setStep(h, &h.Publish, record.Step{})
		op.setStep(h, &h.View, record.Step{})
		return nil
	}
	before, err := op.root.Inspect(h.Target)
	dead := errors.Is(err, mount.ErrDead)
	if err != nil && !dead {
		return err
	}
	if h.Publish.NeedsUndo() || kernel.ShowsVolume(before) {
		op.setProgress(h, &h.Publish, record.InDoubt)
		empty := !kernel.ShowsVolume(before)
		if op.usage.Traits.Unmounted {
			empty = before.Kind == mount.Missing && !h.Publish.Confirmed()
		}
		if empty && !dead {
			err = op.unpublishEmpty(h, before)
		} else {
			err = op.unpublishTarget(h, h.Target, before)
		}
		if err != nil {
			return err
		}
	}
	op.setStep(h, &h.Publish, record.Step{})
	op.setStep(h, &h.View, record.Step{})
	op.removeMountPoint(h.Target)
	return nil
}

// unpublishEmpty unpublishes a target that the kernel shows empty. Some drivers fail for good on a
// target that they do not know, as after a crash of ours, so after a few tries the kernel's word is enough.
func (op teardown) unpublishEmpty(h *holder, before mount.Info) error {
	if _, err := op.findPlugin(); err != nil {
		return err
	}
	var err error
	for range maxTries {
		err = op.unpublishTarget(h, h.Target, before)
		if err == nil || noAnswer(err) || errors.Is(err, ErrStillMounted) {
			return err
		}
		now, inspectErr := op.root.Inspect(h.Target)
		if inspectErr != nil || kernel.ShowsVolume(now) {
			return err
		}
	}
	op.warn("unpublish keeps failing with nothing mounted, and counts as done", h, logging.Error(err))
	op.update(h, func() { h.Miscounted = true })
	return nil
}

// unpublishTarget makes the call. h is nil for the target of a holder that has left.
func (op teardown) unpublishTarget(h *holder, target string, before mount.Info) error {
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	return op.undoMount("unpublish", h, target, before, func(ctx context.Context, _ volume.Secret) error {
		return plugin.TearDown(ctx, volume.TearDownRequest{Spec: op.usage.Spec, TargetPath: op.root.Abs(target)})
	})
}

// undoMount sends an inverse until the kernel shows nothing mounted at path, or no progress. So NOT_FOUND needs no trust.
func (op teardown) undoMount(name string, h *holder, path string, before mount.Info, inverse plugincall.Func) error {
	for range maxLayers {
		err := op.callPlugin(name, h, volume.SecretRef{}, inverse)
		if err != nil && !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		after, err := op.root.Inspect(path)
		if err != nil || !after.Mounted {
			return err
		}
		if after.MountID == before.MountID {
			break
		}
		before = after
	}
	err := fmt.Errorf("%w: the plugin says it is done, and %q is still mounted; force the release to unmount it", ErrStillMounted, op.root.Abs(path))
	return &volume.Error{Op: name, Err: err, Permanent: true}
}

// unstage undoes the stage, once no mount in the volume's directory may depend on it.
func (op teardown) unstage(h *holder) error {
	v := op.volume
	strays, err := sweep{teardown: op}.run()
	if err != nil {
		return err
	}
	before, err := op.root.Inspect(v.Staging)
	if err != nil && !errors.Is(err, mount.ErrDead) {
		return err
	}
	owed := v.Stage.NeedsUndo() || before.Mounted
	if strays.mounted != "" && (owed || v.Attach.NeedsUndo()) {
		return verdict.Refusef(ErrStillMounted, "%q belongs to no known holder and may be in use; acquire it again to adopt it, or unmount it", op.root.Abs(strays.mounted))
	}
	if owed {
		if err := op.unmountDevice(h, before); err != nil {
			return err
		}
	}
	op.setStep(nil, &v.Stage, record.Step{})
	// A mount namespace that was copied from ours has the mount too, and keeps the
	// device busy. The kernel drops such copies when their mount point is removed.
	op.removeMountPoint(v.Staging)
	return nil
}

// unmountDevice makes the call, if the plugin has it.
func (op teardown) unmountDevice(h *holder, before mount.Info) error {
	v := op.volume
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	stager, stages := plugin.(volume.DeviceMountable)
	if stages && !v.Stage.Confirmed() { // then it may never have been a step of this plugin
		stages, err = op.can("can-stage", h, stager.CanDeviceMount)
		if err != nil {
			return err
		}
	}
	if !stages && before.Mounted {
		return verdict.Refusef(ErrStillMounted, "%q is mounted, and the plugin does not unstage; force the release to unmount it", op.root.Abs(v.Staging))
	}
	if !stages {
		return nil
	}

	op.setProgress(nil, &v.Stage, record.InDoubt)
	miscounted := op.table.paths(v).miscounted
	for retries := 0; ; retries++ {
		err := op.undoMount("unstage", h, v.Staging, before, func(ctx context.Context, _ volume.Secret) error {
			return stager.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: op.usage.Spec, StagingPath: op.root.Abs(v.Staging)})
		})
		if err == nil || len(miscounted) == 0 || retries == maxTries || noAnswer(err) || errors.Is(err, ErrStillMounted) {
			return err
		}
		// Some drivers count publishes, and refuse to unstage until each is matched.
		for _, target := range miscounted {
			if noAnswer(op.unpublishTarget(nil, target, mount.Info{})) { // any answer will do: the next unstage says whether it helped
				return err
			}
		}
	}
}

// detach undoes the attach, unless it was passed in.
func (op teardown) detach(h *holder) error {
	v := op.volume
	switch {
	case !v.Attach.NeedsUndo():
	case v.BusyInBoot == op.boot:
		op.warn("leaving the volume attached, as a process may still be using a mount that was forced", h)
	case !op.table.readVolume(v).external:
		if err := op.detachVolume(h); err != nil {
			return err
		}
	}
	if v.Attach != (record.Step{}) {
		op.update(nil, func() {
			v.Attach = record.Step{}
			v.Attachment = volume.Attachment{}
		})
	}
	return nil
}

// detachVolume makes the call, if the plugin has it.
func (op teardown) detachVolume(h *holder) error {
	v := op.volume
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	attacher, attaches := plugin.(volume.Attachable)
	if attaches && !v.Attach.Confirmed() { // as in unmountDevice
		attaches, err = op.can("can-attach", h, attacher.CanAttach)
	}
	if err != nil || !attaches {
		return err
	}
	op.setProgress(nil, &v.Attach, record.InDoubt)
	notFound := false // by the plugin, as opposed to its secret
	err = op.callPlugin("detach", h, op.usage.Spec.Secrets.Attach, func(ctx context.Context, secret volume.Secret) error {
		err := attacher.Detach(ctx, volume.DetachRequest{Spec: op.usage.Spec, Attachment: v.Attachment, Secret: secret})
		notFound = errors.Is(err, volume.ErrNotFound)
		return err
	})
	if notFound {
		return op.countDetachNotFound(err)
	}
	return err
}

var errDetachOwed = errors.New("the driver does not confirm the detach, which will be tried again")

// countDetachNotFound follows a NOT_FOUND. The kernel cannot vouch for a detach, so it
// stays owed through a few spaced tries. After the last it is reported, and counts as done.
func (op teardown) countDetachNotFound(err error) error {
	v := op.volume
	now := op.cfg.now()
	if v.DetachTries == 0 || now.Sub(v.DetachTriedAt).Abs() >= detachSpacing {
		op.update(nil, func() {
			v.DetachTries++
			v.DetachTriedAt = now
		})
	}
	if v.DetachTries < maxTries {
		return fmt.Errorf("%w: %w", errDetachOwed, err)
	}
	op.abandoned = fmt.Errorf("the driver never confirmed the detach, so the volume may still be attached: look in the storage system: %w", err)
	op.announce(EventStuck, nil, op.abandoned)
	return nil
}

func (op teardown) removeDir(*holder) error {
	op.madeDir = false
	_ = op.root.Remove(op.dir()) // whatever keeps it is a leftover in its own right
	return nil
}

// removeMountPoint never deletes data: a mount point that holds any is kept, and becomes a leftover.
func (op teardown) removeMountPoint(path string) {
	err := op.root.Remove(path)
	if !noAnswer(err) {
		op.noteLeftover(path, err != nil)
	}
}

// noteLeftover records whether unknown content is at path, and reports it the first time.
func (op teardown) noteLeftover(path string, present bool) {
	news := op.table.setLeftover(path, present)
	if news && present {
		op.report.Leftovers = append(op.report.Leftovers, op.root.Abs(path))
		op.log.Warn("keeping unknown content", slog.String("path", op.root.Abs(path)))
	}
}
