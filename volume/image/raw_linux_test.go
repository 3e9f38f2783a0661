package image_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformanceOnTheFake(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ext4", "block"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			volumetest.Run(t, volumetest.Config{
				Machine: mounttest.FakeWithDisks,
				New:     func(*testing.T, mounttest.Machine) volume.VolumePlugin { return image.New() },
				Spec: func(t *testing.T, _ mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
					spec := template(kind, 0)
					made, err := p.(volume.Provisioner).CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: rand.Text(), Spec: spec})
					require.NoError(t, err)
					spec.Handle = made.Handle
					return spec
				},
			})
		})
	}
}

func (r *rig) stage(spec *volume.Spec) error {
	return r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: r.mkdir()})
}

func (r *rig) publish(spec *volume.Spec) error {
	return r.p.SetUp(r.ctx, volume.SetUpRequest{Spec: spec, TargetPath: filepath.Join(r.mkdir(), "target")})
}

// turnedDown checks for a conflict that changed nothing, and will pass.
func (r *rig) turnedDown(err error) {
	r.Helper()
	r.ErrorIs(err, volume.ErrConflict)
	r.True(volume.Retryable(err), err)
	r.False(volume.MayHaveHappened(err), err)
}

func TestRawMustBeAskedFor(t *testing.T) {
	r := newRig(t)
	spec := r.create("v", "ext4")
	raw := image.Raw(spec)
	r.Empty(spec.Attributes)
	for name, spoil := range map[string]func(*volume.Spec){
		"block alone":     func(s *volume.Spec) { s.Attributes = nil },
		"attribute alone": func(s *volume.Spec) { s.Block = false },
		"false":           func(s *volume.Spec) { s.Attributes[image.AttributeRaw] = "false" },
	} {
		spoilt := raw.Clone()
		spoil(spoilt)
		r.ErrorIs(r.publish(spoilt), volume.ErrInvalid, name)
	}
	_, err := r.try("clone", raw, volume.Source{Volume: spec.Handle})
	r.ErrorIs(err, volume.ErrInvalid)

	plain, err := r.snapshot("plain", spec)
	r.NoError(err)
	_, err = r.try("block", template("block", 16*mib), plain)
	r.ErrorIs(err, volume.ErrInvalid)
	asRaw, err := r.snapshot("raw", raw)
	r.NoError(err)
	r.Equal(r.hash(r.file(spec)), r.hash(r.file(r.copyOf("block", template("block", 16*mib), asRaw))))
	r.up(r.copyOf("files", spec, asRaw)).write("data").down()
}

func TestRawIsRefusedWhileMounted(t *testing.T) {
	r := newRig(t)
	spec := r.create("v", "ext4")
	raw := image.Raw(spec)
	files := r.up(spec).write("data")
	_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: raw})
	r.turnedDown(err)
	r.turnedDown(r.publish(raw))

	// The filesystem lives on where no mount table shows it.
	open, err := os.Open(files.canary())
	r.NoError(err)
	r.NoError(r.m.Unmount(r.ctx, mount.UnmountRequest{Target: files.target, Lazy: true}))
	files.unmount()
	r.turnedDown(r.publish(raw))
	r.NoError(open.Close())
}

func TestMountIsRefusedWhileRaw(t *testing.T) {
	each(t, "ext4 xfs", func(r *rig, kind string) {
		spec := r.create("v", kind)
		r.up(spec).write("data").down()
		guest := r.up(image.Raw(spec))
		content, err := r.disks.Examine(r.ctx, guest.target)
		r.NoError(err)
		r.Equal(kind, content.FSType)

		r.restart(r.m)
		r.turnedDown(r.stage(spec))
		readers := spec.Clone()
		readers.AccessMode = volume.ReadOnlyMany
		r.turnedDown(r.stage(readers))
		r.turnedDown(r.detach(spec))
		r.turnedDown(r.delete(spec))

		// A guest that has the device to itself, and not through the target, outlives its release.
		open, err := os.OpenFile(guest.attachment.DevicePath, os.O_RDWR|os.O_EXCL, 0)
		r.NoError(err)
		guest.mount()
		guest.unmount()
		r.turnedDown(r.stage(spec))
		r.NoError(open.Close())
		r.up(spec).reads("data").down()
	})
}

func TestRawWithCopiesAndGrowth(t *testing.T) {
	each(t, "tmpfs xfs", func(r *rig, home string) {
		r.moveTo(home, "400M")
		spec := r.create("v", "ext4")
		r.up(spec).write("data").down()
		guest := r.up(image.Raw(spec))

		snap, err := r.snapshot("live", guest.spec)
		if home == "tmpfs" {
			r.ErrorIs(err, volume.ErrConflict, "a guest may write during a sparse copy")
		} else {
			r.NoError(err)
			r.up(r.copyOf("restored", spec, snap)).reads("data").down()
		}

		_, err = r.p.ExpandVolume(r.ctx, volume.ExpandVolumeRequest{Spec: guest.spec, Size: 64 * mib})
		r.NoError(err)
		before := r.hash(r.file(spec))
		r.NoError(r.p.NodeExpand(r.ctx, volume.NodeExpandRequest{Spec: guest.spec, Path: guest.target, Size: 64 * mib}))
		r.Equal(before, r.hash(r.file(spec)), "the host must not write under a guest")
		r.EqualValues(64*mib, guest.total())

		guest.down()
		_, err = r.snapshot("idle", spec)
		r.NoError(err)
		r.Greater(r.up(spec).reads("data").total(), int64(32*mib))
	})
}
