package manager

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/fork"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// This file keeps writers and forks apart: overlayfs leaves it undefined what a fork shows once its lower layer changes.

func validateOverlay(req Request) error {
	switch {
	case !req.Overlay && req.OverlaySize != 0:
		return errors.New("an overlay size is the cap of a fork: ask for an overlay too")
	case !req.Overlay:
		return nil
	case req.Spec != nil && req.Spec.Block:
		return errors.New("a block volume has no files to overlay: clone it instead")
	case req.ReadOnly:
		return errors.New("an overlay is there to be written to: ask for it or for read-only, not both")
	case req.OverlaySize != 0 && (req.OverlaySize < fork.MinSize || req.OverlaySize > fork.MaxSize):
		return fmt.Errorf("an overlay size is from %d MiB to %d TiB, and %d bytes were asked for", fork.MinSize>>20, int64(fork.MaxSize)>>40, req.OverlaySize)
	}
	return nil
}

func isWriter(h *holder) bool { return !h.Options.ReadOnly }

// forkConflictLocked refuses a writer beside a fork, and a fork beside a writer.
func (v *volumeEntry) forkConflictLocked(req *acquireRequest) conflict {
	var rival func(*holder) bool
	var why string
	switch {
	case req.options.Overlay:
		rival, why = isWriter, "can write to the volume, which must not change beneath a fork"
	case !req.options.ReadOnly:
		rival, why = isFork, "has a fork of the volume, which must not change beneath it"
	default:
		return conflict{}
	}
	if h := v.findHolderLocked(rival); h != nil {
		return blockedBy(h, why)
	}
	if !req.options.Overlay || v.holderNamedLocked(req.id) {
		return conflict{}
	}
	// The driver sees one publish for all, so it could not turn away a fork that has no right to the volume.
	if h := v.findHolderLocked(func(h *holder) bool { return isFork(h) && !sameCredentials(h.Options, req.options, v.Usage.Traits) }); h != nil {
		return blockedBy(h, "has a fork with another publish secret or service account, and all forks share one mount")
	}
	return conflict{}
}

func (v *volumeEntry) holderNamedLocked(id record.HolderID) bool {
	return slices.ContainsFunc(v.holders, func(h *holder) bool { return h.HolderID == id })
}

func sameCredentials(a, b record.Options, traits volume.Traits) bool {
	sameAccount := a.WorkloadInfo.Namespace == b.WorkloadInfo.Namespace && a.WorkloadInfo.ServiceAccount == b.WorkloadInfo.ServiceAccount
	return a.Secret == b.Secret && (sameAccount || len(traits.TokenRequests) == 0)
}

// checkEarlierFork checks that req can take over the writes that were found under its name.
func (p preflight) checkEarlierFork(req *acquireRequest) error {
	err := layersOf(p.root, req.forkPath, req.options.Access).CheckTerms()
	if err == nil {
		return nil
	}
	// They may be those of a call that has overtaken this one, and still be in the making.
	if h := p.volumes.pinHolder(req.id); h != nil {
		p.volumes.unpin(h.volume)
		return nil
	}
	return err
}

// checkNoUnknownRival is forkConflictLocked for the holders that have lost their records.
func (p preflight) checkNoUnknownRival(req *acquireRequest) error {
	if req.options.ReadOnly && !req.options.Overlay {
		return nil
	}
	v := p.volumes.pin(req.key)
	defer p.volumes.unpin(v)
	// One of either kind has passed this check, and admission judges by it.
	if len(p.volumes.holdersOf(v, func(h *holder) bool { return isFork(h) || isWriter(h) })) > 0 {
		return nil
	}
	entries, err := p.root.List(record.VolumeDir(req.key))
	if err != nil || len(entries) == 0 {
		return volume.Postpone(err)
	}
	known := p.volumes.paths(v)
	unknown := slices.DeleteFunc(entries, func(path string) bool {
		_, isFormer := known.former[path]
		return isFormer || known.current[path]
	})
	if !req.options.Overlay {
		return p.checkNoUnknownFork(v, unknown)
	}
	if slices.ContainsFunc(unknown, record.IsLayersPath) {
		return nil // the writable mounts are those of forks
	}
	return p.checkNoUnknownWriter(v, unknown)
}

// checkNoUnknownFork and checkNoUnknownWriter read the records again at the end, as a holder may have been admitted meanwhile.
func (p preflight) checkNoUnknownFork(v *volumeEntry, unknown []string) error {
	for _, path := range unknown {
		if !record.IsLayersPath(path) {
			continue
		}
		info, err := p.root.Inspect(path)
		if err != nil {
			return verdict.NoEffect(err)
		}
		if info.Kind != mount.Missing && !p.volumes.paths(v).current[path] {
			return p.refuseForUnknownFork(path)
		}
	}
	return nil
}

func (p preflight) checkNoUnknownWriter(v *volumeEntry, unknown []string) error {
	for _, path := range unknown {
		info, err := p.root.Inspect(path)
		if err != nil {
			return verdict.NoEffect(err)
		}
		if info.Mounted && !info.ReadOnly && !p.volumes.paths(v).current[path] {
			return verdict.Refusef(volume.ErrConflict,
				"%q belongs to no known holder, and can write to the volume beneath a fork; acquire that holder again and release it, or unmount it", p.root.Abs(path))
		}
	}
	return nil
}
