package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// takeSteps attaches, stages and publishes for h, and then applies h's own overlay, fsGroup and view. A step is skipped only if it is on record
// as done in this boot and, where it left a mount, the kernel agrees. It undoes nothing: that is for repair.
func (op *operation) takeSteps(h *holder) error {
	if err := op.checkUserCanArrive(h); err != nil {
		return err
	}
	forking{op}.joinPublish(h)
	v := op.volume
	_, staged, err := op.isIntact(v.Staging, v.Stage)
	if err != nil {
		return err
	}
	target, published, err := op.isIntact(h.Target, h.Publish)
	if err != nil {
		return err
	}
	if err := op.checkFailedRepair(h); err != nil {
		return err
	}

	if !published {
		op.table.markUnmounted(h)
	}
	if !staged || !published || !v.Attach.Holds(op.boot) {
		if err := op.attach(h); err != nil {
			return err
		}
		if err := op.checkAttachedWritable(h); err != nil {
			return err
		}
		// A plugin that was found not to stage is asked again: it may have been upgraded.
		if !staged || v.Stage.State == record.Skipped {
			if err := op.stage(h); err != nil {
				return err
			}
		}
	}
	if !published {
		target, err = op.publish(h)
		if err != nil {
			return err
		}
	}

	// The group is for a workload that is about to start. Running holders with different groups would undo each other's.
	starting := !published || !op.table.readHolder(h).inUse
	if starting {
		if err := op.applyGroup(h, target); err != nil {
			return err
		}
	}
	if isFork(h) {
		target, err = forking{op}.ensure(h, target)
		if err != nil {
			return err
		}
	}
	viewBefore := h.View
	if err := op.enforceAccess(h, target); err != nil {
		return err
	}
	if starting || h.View.FileID != viewBefore.FileID { // the sub-path may have been made anew
		if err := op.applyGroupToSubPath(h); err != nil {
			return err
		}
	}
	if published && op.usage.Traits.Republish {
		return op.republish(h)
	}
	return nil
}

// buildStep makes a call that builds something, for h. step is in doubt from before the call
// until the caller has checked the result. Only a refusal of a first try clears the doubt here.
func (op *operation) buildStep(name string, h *holder, step *record.Step, secret volume.SecretRef, f plugincall.Func) error {
	if err := op.db.Wait(op.lifetime, op.intent); err != nil {
		return volume.Postpone(err)
	}
	if err := op.caller.Err(); err != nil {
		return callerLeftError{err} // nobody waits for the result; a repeat resumes here
	}
	firstTry := step.State == record.None
	op.setProgress(h, step, record.InDoubt)
	// A first try needs no commit of its own: after a crash, restore doubts every step that no ready holder vouches for.
	// A step that the disk may have as done must be in doubt there before it is taken again.
	if !firstTry {
		if err := op.flush(); err != nil {
			return err
		}
	}
	err := op.callPlugin(name, h, secret, func(ctx context.Context, secret volume.Secret) error {
		if plugin, ok := op.plugin.(volume.Interruptible); ok && plugin.CanInterrupt(op.usage.Spec) {
			op.table.setInterruptible(op.volume, true)
			defer op.table.setInterruptible(op.volume, false)
		}
		return f(ctx, secret)
	})
	switch {
	case volume.MayHaveHappened(err):
		op.update(h, func() { h.MayMountLate = true })
	case err != nil && firstTry:
		op.setProgress(h, step, record.None)
	}
	return err
}

// attach connects the volume to this node, once in each boot. h is the holder that needs it now.
func (op *operation) attach(h *holder) error {
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	v := op.volume
	if v.Attach.State == record.Done && v.Attach.Boot == op.boot {
		return nil
	}
	attacher, attaches := plugin.(volume.Attachable)
	if op.table.readVolume(v).external {
		attaches = false
	}
	if attaches {
		attaches, err = op.can("can-attach", h, attacher.CanAttach)
		if err != nil {
			return err
		}
	}
	if !attaches {
		op.setStep(nil, &v.Attach, record.Step{State: record.Skipped})
		return nil
	}

	var attachment volume.Attachment
	err = op.buildStep("attach", h, &v.Attach, op.usage.Spec.Secrets.Attach, func(ctx context.Context, secret volume.Secret) (err error) {
		attachment, err = attacher.Attach(ctx, volume.AttachRequest{Spec: op.usage.Spec, Secret: secret})
		if err == nil && validateAttachment(&attachment) != nil {
			return errors.New("the reply has no usable attachment")
		}
		return err
	})
	if errors.Is(err, volume.ErrExhausted) {
		return fmt.Errorf("%w; the driver finds this node full with %d of its volumes under this root, "+
			"so disks that were attached some other way may be using its slots: release or detach one", err, op.table.countUp(op.usage.Plugin)-1)
	}
	if err != nil {
		return err
	}
	attachment.PublishContext = maps.Clone(attachment.PublishContext)
	op.update(nil, func() {
		v.Attach = record.Step{State: record.Done, Boot: op.boot}
		v.Attachment = attachment
		v.DetachTries = 0
	})
	return nil
}

// checkAttachedWritable refuses a writer a volume that was attached read-only.
func (op *operation) checkAttachedWritable(h *holder) error {
	if !op.attachment().ReadOnly || op.options(h).ReadOnly {
		return nil
	}
	readers := op.table.holdersOf(op.volume, func(other *holder) bool { return other.Options.ReadOnly && !isReleasing(other) })
	if len(readers) == 0 {
		return verdict.Postponef(volume.ErrConflict, "the volume is still attached read-only")
	}
	return refuseFor(readers[0], "has the volume attached read-only")
}

// stage mounts the volume at its staging path, for all its holders. h is the one that needs it now.
func (op *operation) stage(h *holder) error {
	plugin, err := op.findPlugin()
	if err != nil {
		return err
	}
	v := op.volume
	stager, stages := plugin.(volume.DeviceMountable)
	if stages {
		stages, err = op.can("can-stage", h, stager.CanDeviceMount)
		if err != nil {
			return err
		}
	}
	if !stages {
		op.setStep(nil, &v.Stage, record.Step{State: record.Skipped})
		return nil
	}

	if err := op.root.Mkdir(v.Staging); err != nil {
		return err
	}
	before, err := op.root.Inspect(v.Staging)
	if err != nil {
		return verdict.NoEffect(err)
	}
	if !before.Mounted {
		op.update(nil, func() { v.BareStaging = before.FileID })
	}
	options := op.options(h)
	group, err := op.groupForPlugin(options)
	if err != nil {
		return err
	}
	err = op.buildStep("stage", h, &v.Stage, op.usage.Spec.Secrets.Stage, func(ctx context.Context, secret volume.Secret) error {
		return stager.MountDevice(ctx, volume.MountDeviceRequest{
			Spec:         op.usage.Spec,
			StagingPath:  op.root.Abs(v.Staging),
			Attachment:   op.attachment(),
			Secret:       secret,
			NoFormat:     options.ReadOnly,
			FSGroup:      group,
			SELinuxLabel: labelForPlugin(op.usage, options),
		})
	})
	if err != nil {
		return err
	}

	done, err := op.verifyStaged()
	if err != nil {
		return err
	}
	op.setStep(nil, &v.Stage, done)
	if done.Mounted && !before.Mounted {
		expansion{op: op}.afterMount(true)
	}
	return nil
}

// publish makes the volume appear at h's target, and returns what the kernel then shows there.
func (op *operation) publish(h *holder) (kernel.Resolved, error) {
	v := op.volume
	if err := op.makeDir(); err != nil {
		return kernel.Resolved{}, err
	}
	if h.Publish.NeedsUndo() {
		op.update(h, func() { h.Miscounted = true })
	}
	call := func() error { return op.buildStep("publish", h, &h.Publish, op.options(h).Secret, op.publishCall(h)) }
	var err error
	traits := op.usage.Traits
	if h.Publish.Mounted || !traits.Unmounted && !traits.Ephemeral {
		err = op.mountOver(h, h.Target, call)
	} else { // what is at the target may be the volume itself
		err = call()
	}
	if err != nil {
		return kernel.Resolved{}, err
	}

	target, err := op.verifyPublished(h)
	if err != nil {
		return target, err
	}
	adopted := op.table.markPublished(h, kernel.Done(target.Info, op.boot))
	forking{op}.sharePublish(h)
	if !adopted && !isFork(h) {
		op.remounted = append(op.remounted, h)
	}
	if !v.Stage.Mounted || op.usage.Spec.Block { // then the target is the first mount to grow through
		alone := op.table.readVolume(v).holders == 1
		expansion{op: op}.afterMount(alone)
	}
	return target, nil
}

func (op *operation) publishCall(h *holder) plugincall.Func {
	return func(ctx context.Context, secret volume.Secret) error {
		plugin, err := op.findPlugin()
		if err != nil {
			return err
		}
		options := op.options(h)
		workload := options.WorkloadInfo
		workload.Name = cmp.Or(workload.Name, h.Workload)
		workload.UID = cmp.Or(workload.UID, h.Workload)
		group, err := op.groupForPlugin(options)
		if err != nil {
			return err
		}
		tokens, err := op.fetchTokens(ctx, workload)
		if err != nil {
			return err
		}
		return plugin.SetUp(ctx, volume.SetUpRequest{
			Spec:         op.usage.Spec,
			TargetPath:   op.root.Abs(h.Target),
			StagingPath:  op.stagingPath(),
			Attachment:   op.attachment(),
			ReadOnly:     options.ReadOnly,
			Secret:       secret,
			WorkloadInfo: workload,
			Tokens:       tokens,
			FSGroup:      group,
			SELinuxLabel: labelForPlugin(op.usage, options),
		})
	}
}

// errRepublish marks a failure that leaves the holder's mount as it was.
var errRepublish = errors.New("the volume is in place, and could not be refreshed")

// republish repeats the publish of an intact target, for a driver that asks for that.
func (op *operation) republish(h *holder) error {
	callErr := op.callPlugin("publish", h, op.options(h).Secret, op.publishCall(h))
	// Whatever it answered, the plugin may have mounted anew.
	target, err := op.verifyPublished(h)
	if err != nil {
		return err
	}
	if now := kernel.Done(target.Info, op.boot); now != h.Publish {
		op.setStep(h, &h.Publish, now)
		forking{op}.sharePublish(h)
		op.remounted = append(op.remounted, h)
	}
	if callErr != nil {
		return fmt.Errorf("%w: %w", errRepublish, callErr)
	}
	return nil
}
