package manager

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// groupForPlugin returns the FSGroup to send to a plugin that applies it by itself, and otherwise nil.
// A plugin would apply it to the whole volume, so it hears of none that is meant for a sub-path or a fork.
func (op *operation) groupForPlugin(options record.Options) (*int64, error) {
	if options.SubPath != "" || options.Overlay {
		return nil, nil
	}
	offered, err := op.pluginOffersGroup(options)
	if err != nil || !offered {
		return nil, err
	}
	return new(storedGroup(options.Access)), nil
}

// pluginOffersGroup reports whether there is a group to apply, and the plugin can do that.
func (op *operation) pluginOffersGroup(options record.Options) (bool, error) {
	if !options.HasGroup {
		return false, nil
	}
	node, err := op.nodeInfo(op.owner.Context(), op.usage.Plugin)
	return node.MountGroup, err
}

// storedGroup is the holder's group as the files have it, beneath any ID map.
func storedGroup(access record.Access) int64 {
	group, _ := access.IDMap.Stored(access.Group) // validateID has checked the range
	return group
}

// Why a group is not applied, where the plugin gives no reason of its own.
const (
	groupNoDirectory = "the group is not applied, as the volume is no directory: set the group of the file or device itself"
	groupReadOnly    = "the group is not applied for a read-only holder: give it to a holder that writes"
	groupForbidden   = "the group is not applied, as " + keepsOwnership + ": set the group on the files themselves"
	groupWholeOnly   = "the driver applies a group only to a whole volume, and forbids changing its files: leave out the sub-path, or set its fsGroupPolicy to File"
)

// applyGroup gives the whole volume to h's group, unless the plugin does that, or says why not. It leaves a sub-path or a fork for later.
func (op *operation) applyGroup(h *holder, target kernel.Resolved) error {
	options := op.options(h)
	traits := op.usage.Traits
	if !options.HasGroup || options.SubPath != "" || options.Overlay {
		return nil
	}
	offered, err := op.pluginOffersGroup(options)
	switch {
	case err != nil:
		return err
	case offered && !op.usage.Spec.Block: // it was sent with the publish
	case target.Kind != mount.Directory:
		op.ignoreGroup(h, groupNoDirectory)
	case options.ReadOnly:
		op.ignoreGroup(h, groupReadOnly)
	case traits.KeepOwnership:
		op.ignoreGroup(h, cmp.Or(traits.GroupIgnored, groupForbidden))
	default:
		return op.setGroup(mount.GroupRequest{Path: target.Path, GID: storedGroup(options.Access)})
	}
	return nil
}

// applyGroupToSubPath is applyGroup for a holder that has one, or is a fork. It walks the view, which no symlink can lead elsewhere.
func (op *operation) applyGroupToSubPath(h *holder) error {
	if isFork(h) {
		return forking{op}.applyGroup(h)
	}
	options := op.options(h)
	traits := op.usage.Traits
	if !options.HasGroup || options.SubPath == "" {
		return nil
	}
	if options.ReadOnly {
		op.ignoreGroup(h, groupReadOnly)
		return nil
	}
	offered, err := op.pluginOffersGroup(options)
	switch {
	case err != nil:
		return err
	case forbidsOwnership(traits) && offered:
		op.ignoreGroup(h, groupWholeOnly)
	case traits.KeepOwnership && !offered:
		op.ignoreGroup(h, cmp.Or(traits.GroupIgnored, groupForbidden))
	default:
		return op.setGroup(mount.GroupRequest{Path: op.root.Abs(h.ViewPath), GID: options.Group})
	}
	return nil
}

func (op *operation) ignoreGroup(h *holder, reason string) {
	op.warn("the group is not applied", h, slog.String("reason", reason))
	op.update(h, func() { h.GroupIgnored = reason })
}

// setGroup may take long, so it has no step timeout and ends with its caller instead; a repeat passes over what is done.
func (op *operation) setGroup(req mount.GroupRequest) error {
	ctx, cancel := context.WithCancel(op.owner.Context())
	defer cancel()
	stop := context.AfterFunc(op.caller, cancel)
	defer stop()
	err := op.cfg.Mounter.SetGroup(ctx, req)
	if err != nil && ctx.Err() == nil {
		return volume.Postpone(fmt.Errorf("cannot give the volume to group %d: %w", req.GID, err))
	}
	return err
}
