package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"

	"github.com/volkit/volkit/volume"
)

// climb takes each step for h that the kernel does not show intact.
func (j *job) climb(h *holder) error {
	v := j.v
	_, stageErr := j.check(v.Staging, v.Stage)
	if stageErr != nil && !errors.Is(stageErr, errGone) {
		return stageErr
	}
	seen, targetErr := j.check(h.Target, h.Publish)
	if targetErr != nil && !errors.Is(targetErr, errGone) {
		return targetErr
	}
	if h.Publish.State == stepDoubt && !j.use.Traits.Ephemeral {
		if seen, err := j.m.follow(h.Target); err == nil && j.suspect(h, seen) {
			return volume.Postpone(fmt.Errorf("%w: %q shows something unknown", errStale, seen.path))
		}
	}
	if stageErr != nil || targetErr != nil || !v.Attach.settled(j.boot) {
		plugin, err := j.findPlugin()
		if err == nil {
			err = j.attach(plugin, h)
		}
		if err == nil {
			err = j.checkWritable(h)
		}
		// A plugin that was found not to stage is asked again: it may have been upgraded.
		if err == nil && (stageErr != nil || v.Stage.State == stepSkipped) {
			err = j.stage(plugin, h)
		}
		if err == nil && targetErr != nil {
			seen, err = j.publish(plugin, h)
		}
		if err != nil {
			return err
		}
	}
	// The walk is for a workload that is about to start. Holders with different groups would undo each other's.
	var running bool
	if j.m.locked(func() { running = h.inUse }); !running || targetErr != nil {
		if err := j.own(h, seen); err != nil {
			return err
		}
	}
	if err := j.confine(h, seen); err != nil || targetErr != nil || !j.use.Traits.Republish {
		return err
	}
	return j.refresh(h)
}

// errRefresh marks a failure that leaves the holder's mount as it was.
var errRefresh = errors.New("the volume is in place, and could not be refreshed")

// refresh repeats the publish of an intact target.
func (j *job) refresh(h *holder) error {
	plugin, err := j.findPlugin()
	if err == nil {
		err = j.call("publish", h, j.terms(h).Secret, j.setUp(plugin, h))
	}
	// Whatever it answered, the plugin may have mounted anew.
	if seen, verifyErr := j.verify(h); verifyErr != nil {
		return verifyErr
	} else if now := j.witness(seen.Info); now != h.Publish {
		j.update(h, func() { h.Publish = now })
		j.republished = append(j.republished, h)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errRefresh, err)
	}
	return nil
}

// take makes a call that builds something, with s in doubt from before it until its caller says otherwise.
func (j *job) take(op string, h *holder, s *step, ref volume.SecretRef, f func(context.Context, volume.Secret) error) error {
	if err := j.m.store.Wait(j.m.ctx, j.intent); err != nil {
		return volume.Postpone(err)
	}
	if err := j.caller.Err(); err != nil {
		return err // nobody waits for the result; a repeat resumes here
	}
	before := s.State
	j.update(h, func() { s.State = stepDoubt })
	// The intent on disk covers steps that were not done, but not doing one again. An earlier doubt may have failed to be written.
	if before != stepNone {
		if err := j.flush(); err != nil {
			return err
		}
	}
	err := j.call(op, h, ref, f)
	switch {
	case volume.MayHaveHappened(err):
		j.update(h, func() { h.Late = true })
	case err != nil && before == stepNone:
		j.update(h, func() { s.State = stepNone })
	}
	return err
}

func (j *job) skip(s *step) {
	if s.State != stepSkipped {
		j.update(nil, func() { *s = step{State: stepSkipped} })
	}
}

func (j *job) attach(plugin volume.VolumePlugin, h *holder) (err error) {
	v := j.v
	if v.Attach.State == stepDone && v.Attach.Boot == j.boot {
		return nil
	}
	p, needed := plugin.(volume.Attachable)
	if needed = needed && !j.given(); needed {
		if needed, err = j.ask(p.CanAttach); err != nil {
			return err
		}
	}
	if !needed {
		j.skip(&v.Attach)
		return nil
	}
	var a volume.Attachment
	err = j.take("attach", h, &v.Attach, j.use.Spec.Secrets.Attach, func(ctx context.Context, secret volume.Secret) (err error) {
		a, err = p.Attach(ctx, volume.AttachRequest{Spec: j.use.Spec, Secret: secret})
		if err == nil && checkAttachment(&a) != nil {
			return errors.New("the reply has no usable attachment")
		}
		return err
	})
	if errors.Is(err, volume.ErrExhausted) {
		return j.explainFull(err)
	}
	if err == nil {
		a.PublishContext = maps.Clone(a.PublishContext)
		j.update(nil, func() { v.Attach, v.Attachment, v.NotFound = step{State: stepDone, Boot: j.boot}, a, 0 })
	}
	return err
}

// checkWritable refuses a writer a volume that was attached read-only.
func (j *job) checkWritable(h *holder) error {
	if !j.attachment().ReadOnly || j.terms(h).ReadOnly {
		return nil
	}
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	reader := j.v.rival(func(other *holder) bool { return other.Terms.ReadOnly })
	if reader == nil {
		return volume.Postpone(fmt.Errorf("%w: the volume is still attached read-only", volume.ErrConflict))
	}
	_, err := reader.blocks("has the volume attached read-only")
	return err
}

func (j *job) given() bool {
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	return j.v.Given != nil
}

func (j *job) stage(plugin volume.VolumePlugin, h *holder) (err error) {
	v := j.v
	p, needed := plugin.(volume.DeviceMountable)
	if needed {
		if needed, err = j.ask(p.CanDeviceMount); err != nil {
			return err
		}
	}
	if !needed {
		j.skip(&v.Stage)
		return nil
	}
	if err := j.mkdir(v.Staging); err != nil {
		return err
	}
	before, err := j.m.inspect(v.Staging)
	if err != nil {
		return harmless(err)
	}
	if !before.Mounted {
		j.update(nil, func() { v.Bare = before.FileID })
	}
	t := j.terms(h)
	req := volume.MountDeviceRequest{
		Spec: j.use.Spec, StagingPath: j.m.abs(v.Staging), Attachment: j.attachment(),
		NoFormat: t.ReadOnly, SELinuxLabel: j.mountLabel(t),
	}
	if req.FSGroup, err = j.groupFor(t); err != nil {
		return err
	}
	err = j.take("stage", h, &v.Stage, j.use.Spec.Secrets.Stage, func(ctx context.Context, secret volume.Secret) error {
		req.Secret = secret
		return p.MountDevice(ctx, req)
	})
	if err != nil {
		return err
	}
	info, err := j.m.inspect(v.Staging)
	done := step{State: stepDone, Boot: j.boot}
	switch {
	case err != nil:
		return err
	case info.Mounted:
		if err := j.m.probe(req.StagingPath); err != nil {
			return err
		}
		done = j.witness(info)
	case v.Stage.Mounted:
		return volume.Postpone(fmt.Errorf("%w: the plugin says it staged %q, and the mount that it had there has not come back", errStale, req.StagingPath))
	}
	j.update(nil, func() { v.Stage = done })
	if done.Mounted && !before.Mounted {
		j.followSize(true)
	}
	return nil
}

// stagingPath is empty for a volume that is not staged.
func (j *job) stagingPath() string {
	if j.v.Stage.State != stepDone {
		return ""
	}
	return j.m.abs(j.v.Staging)
}

func (j *job) setUp(plugin volume.VolumePlugin, h *holder) func(context.Context, volume.Secret) error {
	return func(ctx context.Context, secret volume.Secret) (err error) {
		t := j.terms(h)
		req := volume.SetUpRequest{
			Spec: j.use.Spec, TargetPath: j.m.abs(h.Target), StagingPath: j.stagingPath(), Attachment: j.attachment(),
			ReadOnly: t.ReadOnly, Secret: secret, WorkloadInfo: t.WorkloadInfo, SELinuxLabel: j.mountLabel(t),
		}
		req.WorkloadInfo.Name, req.WorkloadInfo.UID = cmp.Or(t.WorkloadInfo.Name, h.Workload), cmp.Or(t.WorkloadInfo.UID, h.Workload)
		if req.FSGroup, err = j.groupFor(t); err != nil {
			return err
		}
		if req.Tokens, err = j.tokens(ctx, req.WorkloadInfo); err != nil {
			return err
		}
		return plugin.SetUp(ctx, req)
	}
}

func (j *job) publish(plugin volume.VolumePlugin, h *holder) (sight, error) {
	v := j.v
	if h.Publish.State != stepNone || v.Stage.State != stepDone {
		if err := j.mkdir(v.dir()); err != nil {
			return sight{}, err
		}
	}
	if h.Publish.owed() {
		j.update(h, func() { h.Miscounted = true })
	}
	err := j.take("publish", h, &h.Publish, j.terms(h).Secret, j.setUp(plugin, h))
	if err != nil {
		return sight{}, err
	}
	seen, err := j.verify(h)
	if err == nil {
		j.update(h, func() { h.Publish = j.witness(seen.Info) })
		if !h.adopting {
			j.republished = append(j.republished, h)
		}
		j.m.locked(func() { h.adopting = false })
		if !v.Stage.Mounted || j.use.Spec.Block {
			var alone bool
			j.m.locked(func() { alone = len(v.holders) == 1 })
			j.followSize(alone)
		}
	}
	return seen, err
}

// mkdir makes a directory of ours without a look inside, where there may be a hung mount.
func (j *job) mkdir(recorded string) error {
	dir := j.m.abs(recorded)
	err := os.Mkdir(dir, 0o750)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o750)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return volume.Postpone(err)
}
