package volumetest

import (
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// probeOptions suit every filesystem, show in the mount table, and are seldom a plugin's defaults.
var probeOptions = []string{"noexec", "noatime"}

func checkMountOptions(r *rig) {
	like := r.newVolume()
	if like.spec.Block {
		r.skip("a block volume has no mount options")
	}
	mountsFilesystem := false
	for _, readOnly := range []bool{false, true} {
		r.scene = "with mount options in the spec"
		if readOnly {
			r.scene += ", for a read-only holder"
		}
		h := r.newHolder()
		h.readOnly = readOnly
		r.faulty.takeMounts()
		h.withOptions(probeOptions, func() {
			if requests := r.faulty.takeMounts(); len(requests) > 0 {
				mountsFilesystem = true
				h.hasOptions(requests)
			}
		})
	}
	if mountsFilesystem {
		return
	}

	// Of all options, a bind through the Mounter can carry only this one.
	r.scene = `with the mount option "ro" in the spec`
	h := r.newHolder()
	writable := false
	h.withOptions([]string{"ro"}, func() {
		file := h.file()
		writable = file != "" && r.m.WriteFile(file, []byte("forbidden")) == nil
	})
	if !writable {
		return
	}
	// A class hands its options to every volume that is created. Other volumes have only those of their spec.
	if like.can(capability.Create) || len(like.spec.MountOptions) > 0 {
		r.failf("every step succeeded, and the holder can write")
	}
	r.skip("the plugin ignores mount options, which passes as it only binds, creates no volumes and has none in Config.Spec: it had better refuse them")
}

// withOptions adds options to the spec, and calls use while the volume is up, unless the plugin refuses them.
func (h *holder) withOptions(options []string, use func()) {
	h.spec.MountOptions = slices.Concat(h.spec.MountOptions, options)
	if h.tryAcquire() {
		use()
		h.release()
	}
}

// hasOptions checks that each of probeOptions was passed to the Mounter, or has reached the target in another way.
func (h *holder) hasOptions(requests []mount.MountRequest) {
	entries, err := h.r.m.List(h.r.ctx, h.target)
	h.r.sure(err)
	var applied []string
	for _, entry := range entries {
		applied = append(applied, entry.Options...)
	}
	for _, req := range requests {
		applied = append(applied, req.Options...)
	}
	for _, option := range probeOptions {
		if !slices.Contains(applied, option) {
			h.r.failf("every step succeeded, and the volume was mounted without %q", option)
		}
	}
}

// tryAcquire is acquire for a volume that the plugin may turn down. If it does, nothing may stay mounted.
func (h *holder) tryAcquire() bool {
	r := h.r
	if p, ok := r.plugin.(volume.Describer); ok {
		traits, err := p.Describe(h.spec.Clone())
		if err != nil {
			return false
		}
		h.traits = traits
	}
	down := h.down()
	for i, s := range h.up() {
		if r.try(r.ctx, s) == nil {
			continue
		}
		for _, inverse := range down[len(down)-1-i:] {
			_ = r.try(r.ctx, inverse) // it may turn the volume down too
		}
		r.nothingLeft()
		return false
	}
	return true
}
