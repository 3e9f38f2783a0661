package image_test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"xfs", "ext4", "block"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			volumetest.Run(t, volumetest.Config{
				Machine: mounttest.KernelWithDisks,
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

func TestSavedDeviceIsNotTrusted(t *testing.T) {
	each(t, "ext4 block", func(r *rig, kind string) {
		v := r.up(r.create("v", kind)).write("v")
		v.down()
		r.NoError(r.m.Reboot())
		w := r.up(r.create("w", kind)).write("w")
		v.attachment = w.attachment // its old number is now another volume's
		v.mount()
		v.reads("v").down()
		w.reads("w")
		r.Equal([]string{w.attachment.DevicePath}, mounttest.Loops(r.dir))
	})
}

func TestDeviceMadeThroughAHardLinkIsAdopted(t *testing.T) {
	r := newRig(t)
	v, link := r.create("v", "ext4"), filepath.Join(r.mkdir(), "link")
	r.NoError(os.Link(r.file(v), link))
	loop, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: link})
	r.NoError(err)
	u := r.up(v)
	r.Equal([]string{loop.Device}, mounttest.Loops(r.m.Dir()))
	u.down()
	r.Empty(mounttest.Loops(r.m.Dir()))
}

func TestUnlinkedImageIsDetached(t *testing.T) {
	each(t, "ext4 block", func(r *rig, kind string) {
		u := r.up(r.create("v", kind))
		r.NoError(os.RemoveAll(filepath.Dir(r.file(u.spec))))
		u.down()
		r.Empty(mounttest.Loops(r.dir))
	})
}

func TestDeleteRefusesUseAndFreesAForgottenDevice(t *testing.T) {
	each(t, "ext4 block", func(r *rig, kind string) {
		u := r.up(r.create("v", kind)).write("kept")
		r.ErrorIs(r.delete(u.spec), volume.ErrConflict)
		r.ErrorIs(r.detach(u.spec), volume.ErrConflict)
		u.reads("kept").unmount()
		r.NoError(r.delete(u.spec))
		r.Empty(mounttest.Loops(r.dir))
		r.NoDirExists(filepath.Dir(r.file(u.spec)))
	})
}

// Not parallel: the new namespace would hold other tests' mounts too.
func TestHeldFromAnotherNamespace(t *testing.T) {
	r := newSerialRig(t)
	r.moveTo("tmpfs", "32m")
	u := r.up(r.create("v", "ext4")).write("kept")
	holder := exec.CommandContext(r.ctx, "cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	stdin, err := holder.StdinPipe()
	r.NoError(err)
	r.NoError(holder.Start())
	u.unmount()
	r.ErrorIs(r.detach(u.spec), volume.ErrConflict)
	r.ErrorIs(r.delete(u.spec), volume.ErrConflict)
	_, err = r.snapshot("s", u.spec)
	r.ErrorIs(err, volume.ErrConflict)

	u = r.up(u.spec).reads("kept")
	r.Len(mounttest.Loops(r.dir), 1)
	r.NoError(stdin.Close())
	r.NoError(holder.Wait())
	u.down()
	r.Empty(mounttest.Loops(r.dir))
	r.fsck(u.spec)
}

func TestReadOnlyBlockHolderCannotWrite(t *testing.T) {
	r := newRig(t)
	writer := r.up(r.create("v", "block")).write("kept")
	req := volume.SetUpRequest{Spec: writer.spec, TargetPath: filepath.Join(r.mkdir(), "target"), ReadOnly: true}
	r.ErrorIs(r.p.SetUp(r.ctx, req), volume.ErrConflict)
	writer.unmount()

	r.NoError(r.p.SetUp(r.ctx, req))
	r.Error(os.WriteFile(req.TargetPath, []byte("lost"), 0))
	(&use{r: r, spec: req.Spec, target: req.TargetPath}).reads("kept")
	_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: req.Spec})
	r.NoError(err)
	r.ErrorIs(r.p.SetUp(r.ctx, volume.SetUpRequest{Spec: req.Spec, TargetPath: writer.target}), volume.ErrConflict)
	r.Len(mounttest.Loops(r.dir), 1)
}

func TestOnlyTheVolumeIsHandedOut(t *testing.T) {
	r := newRig(t)
	v, w := r.create("v", "ext4"), r.up(r.create("w", "ext4"))
	r.ErrorIs(r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: v, StagingPath: w.staging}), volume.ErrConflict)
	r.up(v)
	for _, path := range []string{r.mkdir(), w.staging, "some/path"} {
		r.ErrorIs(r.p.SetUp(r.ctx, volume.SetUpRequest{Spec: v, StagingPath: path, TargetPath: r.mkdir()}), volume.ErrNotFound)
		r.ErrorIs(r.p.NodeExpand(r.ctx, volume.NodeExpandRequest{Spec: v, Path: path}), volume.ErrNotFound)
		_, err := r.p.Stats(r.ctx, volume.StatsRequest{Spec: v, Path: path})
		r.ErrorIs(err, volume.ErrNotFound)
	}
	_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: v, NodeID: "another node"})
	r.ErrorIs(err, volume.ErrNotFound)
}

func TestExpansionIsOnlineExactlyWhereClaimed(t *testing.T) {
	each(t, "xfs ext4 block", func(r *rig, kind string) {
		u := r.up(r.create("v", kind)).write("kept")
		size := u.spec.Capacity
		expand := func() {
			size *= 2
			e, err := r.p.ExpandVolume(r.ctx, volume.ExpandVolumeRequest{Spec: u.spec, Size: size})
			r.NoError(err)
			r.Equal(volume.ExpandVolumeResult{Size: size, NodeExpand: kind != "block"}, e)
		}
		report, err := r.p.Capabilities(r.ctx)
		r.NoError(err)
		expand()
		req := volume.NodeExpandRequest{Spec: u.spec, Path: u.target, StagingPath: u.staging, Size: size}
		if report.Filesystems[kind][capability.ExpandOnline].Verdict == capability.No {
			r.NotEqual(capability.Yes, report.Features[capability.ExpandOnline].Verdict)
			r.ErrorIs(r.p.NodeExpand(r.ctx, req), volume.ErrConflict)
			u.unmount()
			u.mount()
		}
		r.NoError(r.p.NodeExpand(r.ctx, req))
		r.Greater(u.total(), size/2)

		u.down()
		expand()
		e, err := r.p.ExpandVolume(r.ctx, volume.ExpandVolumeRequest{Spec: u.spec, Size: 1})
		r.NoError(err)
		r.Equal(size, e.Size)
		r.Greater(r.up(u.spec).reads("kept").total(), size/2)
	})
}

func TestGrowthStopsWhereTheFilesystemCannotFollow(t *testing.T) {
	const most = 512 << 30
	r := newRig(t)
	r.moveTo("tmpfs", "256m")
	v := r.copyOf("v", template("ext4", mib), empty)
	r.up(v).write("kept").down()
	expand := func(spec *volume.Spec, size int64) error {
		_, err := r.p.ExpandVolume(r.ctx, volume.ExpandVolumeRequest{Spec: spec, Size: size})
		return err
	}
	assert.ErrorIs(t, expand(r.copyOf("clone", v, volume.Source{Volume: v.Handle}), 4*most), volume.ErrInvalid)
	_, err := r.try("large", template("ext4", 4*most), volume.Source{Volume: v.Handle})
	assert.ErrorIs(t, err, volume.ErrInvalid)
	r.NoError(expand(r.create("raw", "block"), 4*most))

	r.NoError(expand(v, most))
	r.Greater(r.up(v).reads("kept").total(), int64(most/2))
}
