package volumetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

const (
	smallSize = 32 << 20
	xfsSize   = 320 << 20 // mkfs.xfs refuses less than 300 MiB
	unknownID = "volumetest-unknown"
)

func newName() string { return "volumetest-" + strings.ToLower(rand.Text()) }

func (r *rig) skip(why string) {
	r.deleteAll()
	r.stop()
	r.skipped(why)
}

// needs returns a volume from Config.Spec, or skips the check if one of the features is a No for it.
func (r *rig) needs(features ...capability.Feature) *vol {
	v := r.newVolume()
	for _, f := range features {
		if a := v.answer(f); a.Verdict == capability.No {
			r.skip(a.Reason)
		}
	}
	return v
}

func (v *vol) answer(f capability.Feature) capability.Answer {
	if f != capability.Stats && (v.traits.Ephemeral || v.spec.ReadOnly) {
		return capability.Answer{Verdict: capability.No, Reason: "the volume is ephemeral or read-only"}
	}
	table, err := volume.Capabilities(v.r.ctx, v.r.plugin)
	v.r.must("Capabilities", err)
	return cmp.Or(table.Filesystems[v.spec.FSType][f], table.Features[f])
}

func (v *vol) can(f capability.Feature) bool { return v.answer(f).Verdict != capability.No }

func (v *vol) size() int64 {
	if v.spec.FSType == "xfs" {
		return cmp.Or(v.spec.Capacity, xfsSize)
	}
	return cmp.Or(v.spec.Capacity, smallSize)
}

// own returns a volume like v whose size is known, or v if the plugin creates none.
func (v *vol) own() *vol {
	if v.can(capability.Create) {
		return v.create(newName(), volume.Source{})
	}
	return v
}

// step returns a call that is no part of a holder's life.
func (v *vol) step(name string, call func(context.Context, *volume.Spec) error) step {
	return step{name: name, v: v, call: call, storage: true}
}

// cancelled takes a step with a context that has ended. Only one that makes something surely has work to give up.
func (r *rig) cancelled(s step) {
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	makes := slices.Contains([]string{"SetUp", "CreateVolume", "ExpandVolume", "CreateSnapshot"}, s.name)
	r.scene = "with a context that was cancelled beforehand"
	if err := r.try(ctx, s); (err != nil || makes) && !errors.Is(err, context.Canceled) {
		r.failf("%s returned %v, not context.Canceled", s.name, err)
	}
	r.scene = "after a cancelled " + s.name
}

// allowed takes a step that the plugin may refuse with volume.ErrConflict, and reports whether it succeeded.
func (r *rig) allowed(s step) bool {
	err := r.try(r.ctx, s)
	if errors.Is(err, volume.ErrConflict) {
		return false
	}
	r.must(s.name, err)
	return true
}

// creation asks for a volume like v, and stores the answer in got.
func (v *vol) creation(name string, source volume.Source, got *volume.Volume) step {
	r, like := v.r, &vol{r: v.r, spec: v.spec.Clone()}
	like.spec.Handle, like.spec.Attributes, like.spec.Topology, like.spec.Capacity = "", nil, nil, v.size()
	return like.step("CreateVolume", func(ctx context.Context, spec *volume.Spec) (err error) {
		*got, err = r.plugin.(volume.Provisioner).CreateVolume(ctx, volume.CreateVolumeRequest{
			Name: name, Spec: spec, Parameters: maps.Clone(r.cfg.Parameters), Source: source, Secret: r.secret(),
		})
		if err == nil {
			r.owed = append(r.owed, like.with(*got).deletion())
		}
		return err
	})
}

// with returns what a caller knows of a volume that was created like v.
func (v *vol) with(got volume.Volume) *vol {
	spec := v.spec.Clone()
	spec.Handle, spec.Attributes, spec.Topology, spec.Capacity = got.Handle, got.Attributes, got.Topology, cmp.Or(got.Size, v.size())
	return &vol{r: v.r, spec: spec.Clone()}
}

// create makes a volume like v, which is deleted when the check ends.
func (v *vol) create(name string, source volume.Source) *vol {
	var got volume.Volume
	v.r.do(v.creation(name, source, &got))
	switch {
	case got.Handle == "":
		v.r.broke(ruleCreate, "CreateVolume returned no handle")
	case got.Size != 0 && got.Size < v.size():
		v.r.broke(ruleCreate, "CreateVolume returned %d bytes, and %d were asked for", got.Size, v.size())
	}
	return v.with(got).describe()
}

func (v *vol) deletion() step {
	return v.step("DeleteVolume", func(ctx context.Context, spec *volume.Spec) error {
		return v.r.plugin.(volume.Provisioner).DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec, Secret: v.r.secret()})
	})
}

func (v *vol) expansion(size int64, got *volume.ExpandVolumeResult) step {
	return v.step("ExpandVolume", func(ctx context.Context, spec *volume.Spec) (err error) {
		*got, err = v.r.plugin.(volume.Expandable).ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: spec, Size: size, Secret: v.r.secret()})
		return err
	})
}

func (h *holder) nodeExpansion() step {
	return h.step("NodeExpand", func(ctx context.Context, spec *volume.Spec) error {
		return h.r.plugin.(volume.Expandable).NodeExpand(ctx, volume.NodeExpandRequest{
			Spec: spec, Path: h.target, StagingPath: h.staging, Attachment: h.attachment, Size: spec.Capacity, Secret: h.r.secret(),
		})
	})
}

// snapshot takes a snapshot, which is deleted when the check ends, and waits until it is ready.
func (v *vol) snapshot(name string) (got volume.Snapshot) {
	r := v.r
	s := v.step("CreateSnapshot", func(ctx context.Context, spec *volume.Spec) (err error) {
		known := got.ID
		got, err = r.plugin.(volume.Snapshotter).CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: name, Spec: spec, Secret: r.secret()})
		if err == nil && got.ID != known {
			r.owed = append(r.owed, v.snapshotDeletion(got.ID))
		}
		return err
	})
	r.do(s)
	for pause := time.Millisecond; !got.Ready; pause *= 2 {
		if pause > stepTimeout {
			r.broke(ruleSnapshot, "the snapshot is not ready after %v", pause)
		}
		time.Sleep(pause)
		r.do(s)
	}
	if got.ID == "" || got.Volume != v.spec.Handle {
		r.broke(ruleSnapshot, "CreateSnapshot of %q returned the ID %q and the volume %q", v.spec.Handle, got.ID, got.Volume)
	}
	return got
}

func (v *vol) snapshotDeletion(id string) step {
	return v.step("DeleteSnapshot", func(ctx context.Context, _ *volume.Spec) error {
		return v.r.plugin.(volume.Snapshotter).DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: id, Secret: v.r.secret()})
	})
}

func (v *vol) listVolumes() (handles []string) {
	v.r.do(v.step("ListVolumes", func(ctx context.Context, _ *volume.Spec) error {
		list, err := v.r.plugin.(volume.VolumeLister).ListVolumes(ctx, volume.ListVolumesRequest{})
		handles = nil
		for _, got := range list {
			handles = append(handles, got.Handle)
		}
		return err
	}))
	return handles
}

func (v *vol) listSnapshots(req volume.ListSnapshotsRequest) (ids []string) {
	v.r.do(v.step("ListSnapshots", func(ctx context.Context, _ *volume.Spec) error {
		req.Secret = v.r.secret()
		list, err := v.r.plugin.(volume.SnapshotLister).ListSnapshots(ctx, req)
		ids = nil
		for _, got := range list {
			ids = append(ids, got.ID)
		}
		return err
	}))
	return ids
}

// stats returns zeros if the plugin has none.
func (h *holder) stats() (got volume.Stats) {
	if h.can(capability.Stats) {
		h.r.do(h.step("Stats", func(ctx context.Context, spec *volume.Spec) (err error) {
			got, err = h.r.plugin.(volume.StatsReporter).Stats(ctx, volume.StatsRequest{Spec: spec, Path: h.target, StagingPath: h.staging})
			return err
		}))
	}
	return got
}

// deleteAll deletes what the check created, the newest first.
func (r *rig) deleteAll() {
	for _, s := range slices.Backward(r.owed) {
		if r.rule = ruleDelete; s.name == "DeleteSnapshot" {
			r.rule = ruleSnapshot
		}
		r.scene = "when the check deleted what it had created"
		r.do(s)
	}
	r.owed = nil
}

// abandon takes down and deletes what it can after a failure, as storage may outlast the test.
func (r *rig) abandon() {
	if r.plugin == nil || len(r.owed) == 0 {
		return
	}
	var steps []step
	for _, h := range r.holders {
		steps = append(steps, h.down()...)
	}
	slices.Reverse(r.owed)
	for _, s := range append(steps, r.owed...) {
		_ = s.run(r.ctx, s.v.spec.Clone()) // the report matters more
	}
}
