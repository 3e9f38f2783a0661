package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// enforceAccess holds h to its access, whatever the plugin made of it. The target of a fork is its overlay.
func (op *operation) enforceAccess(h *holder, target kernel.Resolved) error {
	access := op.options(h).OfView()
	ignoredReadOnly := access.ReadOnly && target.Kind != mount.Missing && !target.ReadOnly
	if ignoredReadOnly && !h.Overruled {
		op.update(h, func() { h.Overruled = true })
	}
	method, err := view.Choose(access, target, h.View.State != record.None)
	switch {
	case err != nil:
		return err
	case method == view.InPlace:
		return op.changeMounts(func(ctx context.Context, mounter mount.Mounter) error { return view.Restrict(ctx, mounter, target) })
	case method == view.Bound:
		if err := op.letUserIn(h); err != nil {
			return err
		}
		return op.ensureView(h, view.Request{Access: access, Target: target, Path: op.root.Abs(h.ViewPath)})
	}
	return nil
}

// ensureView binds h's view, unless the kernel shows it intact.
func (op *operation) ensureView(h *holder, req view.Request) error {
	before, err := op.checkView(h, req.Access, req.Target)
	if err == nil {
		return nil
	}
	// Only an Acquire makes a missing directory again. In the background it could get in the way of a deploy.
	mayCreate := op.table.readHolder(h).acquirers > 0
	req.Replace = verdict.IsAny(err, mount.ErrDead, errSubPathReplaced) || mayCreate && errors.Is(err, errSubPathMissing)
	if !req.Replace && !verdict.IsAny(err, kernel.ErrGone, errViewLax) {
		return err
	}
	hadView := h.View.State != record.None
	if h.View.State == record.Done {
		op.setProgress(h, &h.View, record.InDoubt)
		if err := op.flush(); err != nil {
			return err
		}
	}
	req.OwnerIfEmpty = op.ownerIfEmpty(h)
	var after mount.Info
	err = op.mountOver(h, h.ViewPath, func() error {
		return op.changeMounts(func(ctx context.Context, mounter mount.Mounter) (err error) {
			after, err = view.Bind(ctx, mounter, req)
			return err
		})
	})
	if err != nil {
		return err
	}
	// On older kernels a new mount may have the old one's id.
	if hadView && (req.Replace || after.MountID != before.MountID || after.Flags != before.Flags || after.IDMapped != before.IDMapped) {
		op.remounted = append(op.remounted, h)
	}
	op.setStep(h, &h.View, kernel.Done(after, op.boot))
	return nil
}

var (
	errSubPathReplaced = errors.New("the sub-path has been replaced, and the holder has the old one")
	errViewLax         = errors.New("the mount has lost a restriction that its holder asked for")
	errSubPathMissing  = verdict.Postponef(ErrNotMounted, "the sub-path no longer exists: put it back, or repeat the acquire to make it anew")
)

// checkView is check for h's view, which must also have its restrictions, and show what is at its sub-path now.
func (op *operation) checkView(h *holder, access record.Access, target kernel.Resolved) (kernel.Resolved, error) {
	shown, err := op.check(h.ViewPath, h.View)
	if err == nil || errors.Is(err, mount.ErrDead) { // as that of a deleted sub-path is
		err = cmp.Or(op.checkSubPath(access, target, shown), err)
	}
	if err == nil && !view.Enforces(shown.Info, access) {
		err = errViewLax
	}
	return shown, err
}

// checkSubPath checks that a view still shows what is at the sub-path, which the volume's users can replace.
func (op *operation) checkSubPath(access record.Access, target, shown kernel.Resolved) error {
	if access.SubPath == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(op.lifetime, op.cfg.ProbeTimeout)
	defer cancel()
	now, err := view.FindSubPath(ctx, op.cfg.Mounter, target.Path, access.SubPath)
	switch {
	case err != nil:
		return err
	case now.Kind == mount.Missing:
		return errSubPathMissing
	case now.FileID != shown.FileID:
		return errSubPathReplaced
	}
	return nil
}

// labelForPlugin is the SELinux label that the plugin is to mount with, if it can.
func labelForPlugin(usage *record.Usage, options record.Options) string {
	if usage.Traits.SELinuxMount {
		return options.SELinuxLabel
	}
	return ""
}

// fetchTokens gets those that the plugin asks for. Like secrets, they are never stored.
func (op *operation) fetchTokens(ctx context.Context, workload volume.WorkloadInfo) (map[string]volume.Token, error) {
	requests := op.usage.Traits.TokenRequests
	if len(requests) == 0 {
		return nil, nil
	}
	if op.cfg.Tokens == nil {
		return nil, verdict.Invalidf("the driver needs tokens for each workload, and this program issues none: if the driver can do without, take tokenRequests out of its settings")
	}
	tokens := map[string]volume.Token{}
	for _, req := range requests {
		token, err := op.cfg.Tokens(ctx, workload, req)
		if err != nil {
			return nil, volume.Postpone(fmt.Errorf("cannot get a token for audience %q: %w", req.Audience, err))
		}
		tokens[req.Audience] = token
		op.calls.Hide(volume.Secret{"token": token.Value})
	}
	return tokens, nil
}
