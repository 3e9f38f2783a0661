package manager

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"go.uber.org/zap"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// confine holds h to its terms, whatever the plugin made of them. seen is its target.
func (j *job) confine(h *holder, seen sight) error {
	t := j.terms(h)
	if t.ReadOnly && seen.Kind != mount.Missing && !seen.ReadOnly && !h.Overruled {
		j.update(h, func() { h.Overruled = true })
	}
	switch {
	case seen.Kind == mount.Missing && t.SubPath != "":
		return refusef(errors.ErrUnsupported, "the plugin's target does not exist, so it has no sub-path")
	case t.SubPath != "":
	case !t.ReadOnly || seen.Kind == mount.Missing || seen.ReadOnly && h.Shown.State == stepNone:
		return nil
	case seen.Kind == mount.BlockDevice:
		return refusef(errors.ErrUnsupported, "the plugin gave a writable block device to a read-only holder, and no mount can stop writes to one; use access mode ReadOnlyMany")
	case seen.Mounted && !seen.linked && h.Shown.State == stepNone:
		return j.kernel(func(ctx context.Context) error { return j.m.cfg.Mounter.SetReadOnly(ctx, seen.path) })
	}
	// The holder gets part of the target, or the target is no mount of its own and others may share it.
	return j.show(h, mount.BindRequest{Source: seen.path, Target: j.m.abs(h.View), SubPath: t.SubPath, ReadOnly: t.ReadOnly})
}

// show makes h's view, unless the kernel shows it intact.
func (j *job) show(h *holder, req mount.BindRequest) error {
	m := j.m
	view, err := j.check(h.View, h.Shown)
	switch {
	case err == nil && (view.ReadOnly || !req.ReadOnly):
		return nil
	case err != nil && !isAny(err, errGone, mount.ErrDead):
		return err
	}
	dead, before := errors.Is(err, mount.ErrDead), h.Shown.State
	if before == stepDone {
		j.update(h, func() { h.Shown.State = stepDoubt })
		if err := j.flush(); err != nil {
			return err
		}
	}
	err = j.kernel(func(ctx context.Context) error {
		if dead {
			if err := m.cfg.Mounter.Unmount(ctx, mount.UnmountRequest{Target: req.Target, Lazy: true}); err != nil {
				return err
			}
		}
		return mount.EnsureBind(ctx, m.cfg.Mounter, req)
	})
	if errors.Is(err, fs.ErrInvalid) {
		return refusef(volume.ErrInvalid, "%v", err)
	} else if err != nil {
		return err
	}
	now, err := m.inspect(h.View)
	if err != nil {
		return err
	}
	if before != stepNone && now.MountID != view.MountID {
		j.republished = append(j.republished, h)
	}
	j.update(h, func() { h.Shown = j.witness(now) })
	return nil
}

// groupFor returns the FSGroup to send to a plugin that applies it by itself.
func (j *job) groupFor(t terms) (*int64, error) {
	if !t.HasGroup {
		return nil, nil
	}
	node, err := j.m.nodeInfo(j.ctx, j.use.Plugin)
	if err != nil || !node.MountGroup {
		return nil, err
	}
	return new(t.Group), nil
}

// own gives the volume's files to h's group. The walk may take long, so it has no step
// timeout and ends with its caller instead; a repeat passes over what is done.
func (j *job) own(h *holder, seen sight) error {
	t := j.terms(h)
	traits := j.use.Traits
	if !t.HasGroup || t.ReadOnly || traits.KeepOwnership && traits.GroupIgnored == "" || seen.Kind != mount.Directory {
		return nil
	}
	if byPlugin, err := j.groupFor(t); err != nil || byPlugin != nil {
		return err
	}
	if traits.KeepOwnership {
		j.m.log.Warn("the group is not applied", append(j.fields(h), zap.String("reason", traits.GroupIgnored))...)
		j.update(h, func() { h.GroupIgnored = traits.GroupIgnored })
		return nil
	}
	ctx, cancel := context.WithCancel(j.ctx)
	defer cancel()
	defer context.AfterFunc(j.caller, cancel)()
	err := j.m.cfg.Mounter.SetGroup(ctx, mount.GroupRequest{Path: seen.path, GID: t.Group})
	if err != nil && ctx.Err() == nil {
		return volume.Postpone(fmt.Errorf("cannot give the volume to group %d: %w", t.Group, err))
	}
	return err
}

// mountLabel is the SELinux label that the plugin is to mount with, if it can.
func (j *job) mountLabel(t terms) string {
	if j.use.Traits.SELinuxMount {
		return t.SELinuxLabel
	}
	return ""
}

// tokens fetches those that the plugin asks for. Like secrets, they are never stored.
func (j *job) tokens(ctx context.Context, workload volume.WorkloadInfo) (map[string]volume.Token, error) {
	requests := j.use.Traits.TokenRequests
	if len(requests) == 0 {
		return nil, nil
	}
	if j.m.cfg.Tokens == nil {
		return nil, refusef(volume.ErrInvalid, "the driver needs tokens for each workload, and Config.Tokens is not set")
	}
	tokens := map[string]volume.Token{}
	for _, req := range requests {
		token, err := j.m.cfg.Tokens(ctx, workload, req)
		if err != nil {
			return nil, volume.Postpone(fmt.Errorf("cannot get a token for audience %q: %w", req.Audience, err))
		}
		tokens[req.Audience] = token
		j.sent.Secrets(map[string]string{"": token.Value})
	}
	return tokens, nil
}
