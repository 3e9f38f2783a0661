package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	// noteLife is how long Reconcile looks for a mount from a call whose outcome was never learnt.
	noteLife = time.Hour
	// maxLayers bounds the calls that one teardown spends on stacked mounts.
	maxLayers = 64
	// maxRepeats is how often a teardown is repeated to tell a plugin's habit from a passing fault.
	maxRepeats = 3
)

// settle takes the volume down if no holder needs it, then forgets the holders that are spent.
// last is the holder on whose behalf it works, if any.
func (j *job) settle(last *holder) error {
	m, v := j.m, j.v
	// A newcomer may arrive between any two steps, and then takes the volume as it is.
	for i, f := range []func(*holder) error{j.unstage, j.detach, j.removeDirs} {
		var idle, damaged bool
		var ticket uint64
		m.locked(func() { idle, damaged, ticket = v.idle(), v.Damaged, v.ticket })
		if !idle {
			break
		}
		if damaged {
			return errRecordDamaged
		}
		// With a full disk, only unmounting is safe: after a crash the kernel would show it.
		if unmounts := i == 0 && v.Stage.Mounted; !unmounts && (v.Stage.owed() || v.Attach.owed()) {
			if err := m.store.Wait(m.ctx, ticket); err != nil {
				return err
			}
		}
		switch err := f(last); {
		case errors.Is(err, errDetachOwed): // by the volume, which no longer needs its holders
			j.forgetSpent()
			j.report(nil, err)
			return nil
		case errors.Is(err, errDetachGivenUp):
			j.givenUp = err
		case err != nil:
			return err
		}
	}
	m.locked(func() {
		if v.idle() && !v.Down && v.Attach.State == stepNone && v.Stage.State == stepNone {
			v.takenDown()
		}
	})
	j.forgetSpent()
	return nil
}

// takenDown needs Manager.mu.
func (v *vol) takenDown() {
	v.Former = slices.DeleteFunc(v.Former, func(f former) bool { return f.Until.IsZero() })
	v.volumeRecord = volumeRecord{Use: v.Use, Staging: v.Staging, Former: v.Former, Size: v.Size, Down: true}
	v.touch(nil)
}

func (j *job) unpublish(h *holder) error {
	if h.View != "" {
		if err := j.kernel(func(ctx context.Context) error { return mount.Clear(ctx, j.m.cfg.Mounter, j.m.abs(h.View)) }); err != nil {
			return err
		}
	}
	before, err := j.m.inspect(h.Target)
	if err != nil && !errors.Is(err, mount.ErrDead) {
		return err
	}
	if h.Publish.owed() || present(before) {
		j.update(h, func() { h.Publish.State = stepDoubt })
		// Some drivers fail for good on a target that they do not know, as after a crash
		// of ours. Where the kernel can vouch that nothing is there, that is enough.
		empty := err == nil && !present(before)
		if j.use.Traits.Unmounted {
			empty = err == nil && before.Kind == mount.Missing && h.Publish.Boot == ""
		}
		for try := 1; ; try++ {
			if err = j.tearDown(h, h.Target, before); err == nil {
				break
			}
			if !empty || j.plugin == nil || unanswered(err) || errors.Is(err, ErrStillMounted) {
				return err
			}
			if now, inspectErr := j.m.inspect(h.Target); inspectErr != nil || present(now) {
				return err
			}
			if try == maxRepeats {
				j.m.log.Warn("unpublish keeps failing with nothing mounted, and counts as done", append(j.fields(h), zap.Error(err))...)
				j.update(h, func() { h.Miscounted = true })
				break
			}
		}
	}
	j.update(h, func() { h.Publish, h.Shown = step{}, step{} })
	j.remove(h.Target)
	return nil
}

func (j *job) tearDown(h *holder, target string, before mount.Info) error {
	plugin, err := j.findPlugin()
	if err != nil {
		return err
	}
	return j.reverse("unpublish", h, target, before, func(ctx context.Context, _ volume.Secret) error {
		return plugin.TearDown(ctx, volume.TearDownRequest{Spec: j.use.Spec, TargetPath: j.m.abs(target)})
	})
}

// reverse sends an inverse until the kernel shows nothing mounted at a path, or no progress.
func (j *job) reverse(op string, h *holder, recorded string, before mount.Info, f func(context.Context, volume.Secret) error) error {
	for layer := 1; ; layer++ {
		if err := j.call(op, h, volume.SecretRef{}, f); err != nil && !errors.Is(err, volume.ErrNotFound) {
			return err
		}
		after, err := j.m.inspect(recorded)
		if err != nil || !after.Mounted {
			return err
		}
		if after.MountID == before.MountID || layer == maxLayers {
			return &volume.Error{Op: op, Permanent: true, Err: fmt.Errorf(
				"%w: the plugin says it is done, and %q is still mounted; force the release to unmount it", ErrStillMounted, j.m.abs(recorded))}
		}
		before = after
	}
}

func (j *job) unstage(h *holder) error {
	v := j.v
	strays, err := j.sweep()
	if err != nil {
		return err
	}
	before, err := j.m.inspect(v.Staging)
	if err != nil && !errors.Is(err, mount.ErrDead) {
		return err
	}
	owed := v.Stage.owed() || before.Mounted
	if i := slices.IndexFunc(strays, func(s stray) bool { return s.mounted }); i >= 0 && (owed || v.Attach.owed()) {
		return refusef(ErrStillMounted, "%q belongs to no known holder and may be in use; acquire it again to adopt it, or unmount it", j.m.abs(strays[i].path))
	}
	if owed {
		plugin, err := j.findPlugin()
		if err != nil {
			return err
		}
		p, stages := plugin.(volume.DeviceMountable)
		if stages && v.Stage.Boot == "" { // never confirmed, so perhaps never a step of this plugin
			if stages, err = j.ask(p.CanDeviceMount); err != nil {
				return err
			}
		}
		if stages {
			err = j.unmountDevice(p, h, before)
		} else if before.Mounted {
			err = refusef(ErrStillMounted, "%q is mounted, and the plugin does not unstage; force the release to unmount it", j.m.abs(v.Staging))
		}
		if err != nil {
			return err
		}
	}
	if v.Stage != (step{}) {
		j.update(nil, func() { v.Stage = step{} })
	}
	return nil
}

// unmountDevice allows for drivers that count publishes, and refuse to unstage until each is matched.
func (j *job) unmountDevice(p volume.DeviceMountable, h *holder, before mount.Info) error {
	v := j.v
	var miscounted []string
	j.update(nil, func() {
		v.Stage.State = stepDoubt
		for _, f := range v.Former {
			if f.Miscounted {
				miscounted = append(miscounted, f.Target)
			}
		}
		for _, other := range v.holders {
			if other.Miscounted && other.Publish.State == stepNone {
				miscounted = append(miscounted, other.Target)
			}
		}
	})
	for try := 0; ; try++ {
		err := j.reverse("unstage", h, v.Staging, before, func(ctx context.Context, _ volume.Secret) error {
			return p.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: j.use.Spec, StagingPath: j.m.abs(v.Staging)})
		})
		if err == nil || len(miscounted) == 0 || try == maxRepeats || unanswered(err) || errors.Is(err, ErrStillMounted) {
			return err
		}
		for _, target := range miscounted {
			_ = j.tearDown(nil, target, mount.Info{}) // the next unstage says whether it helped
		}
	}
}

func (j *job) detach(h *holder) error {
	v := j.v
	if v.Attach.owed() && v.Busy == j.boot {
		j.m.log.Warn("leaving the volume attached, as a process may still be using a mount that was forced", j.fields(h)...)
	} else if v.Attach.owed() && !j.given() {
		plugin, err := j.findPlugin()
		if err != nil {
			return err
		}
		p, attaches := plugin.(volume.Attachable)
		if attaches && v.Attach.Boot == "" { // as in unstage
			if attaches, err = j.ask(p.CanAttach); err != nil {
				return err
			}
		}
		if attaches {
			j.update(nil, func() { v.Attach.State = stepDoubt })
			err = j.call("detach", h, j.use.Spec.Secrets.Attach, func(ctx context.Context, secret volume.Secret) error {
				return p.Detach(ctx, volume.DetachRequest{Spec: j.use.Spec, Attachment: v.Attachment, Secret: secret})
			})
			if errors.Is(err, volume.ErrNotFound) {
				return j.detachNotFound(err)
			}
		}
		if err != nil {
			return err
		}
	}
	if v.Attach != (step{}) {
		j.update(nil, func() { v.Attach, v.Attachment = step{}, volume.Attachment{} })
	}
	return nil
}

// The kernel cannot vouch for a detach, so one that gets NOT_FOUND is tried maxRepeats times, detachSpacing apart.
const detachSpacing = 5 * time.Second

var (
	errDetachOwed    = errors.New("the driver does not confirm the detach, which will be tried again")
	errDetachGivenUp = errors.New("the driver never confirmed the detach, so the volume may still be attached: look in the storage system")
)

// detachNotFound counts a try, and gives the detach up after the last.
func (j *job) detachNotFound(err error) error {
	v := j.v
	if now := j.m.cfg.now(); v.NotFound == 0 || now.Sub(v.NotFoundAt).Abs() >= detachSpacing {
		j.update(nil, func() { v.NotFound, v.NotFoundAt = v.NotFound+1, now })
	}
	if v.NotFound < maxRepeats {
		return fmt.Errorf("%w: %w", errDetachOwed, err)
	}
	j.update(nil, func() { v.Attach, v.Attachment = step{}, volume.Attachment{} })
	err = fmt.Errorf("%w: %w", errDetachGivenUp, err)
	j.announce(EventStuck, nil, err)
	return err
}
