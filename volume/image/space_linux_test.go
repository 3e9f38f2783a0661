package image_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

type parameters = map[string]string

var reserved = parameters{image.ParameterReserve: "true"}

// tryIn makes a volume in the class of that name.
func (r *rig) tryIn(class string, p parameters, name string, spec *volume.Spec, from volume.Source) (*volume.Spec, error) {
	spec = spec.Clone()
	spec.Class = class
	made, err := r.p.CreateVolume(r.ctx, volume.CreateVolumeRequest{Name: name, Spec: spec, Parameters: p, Source: from})
	spec.Handle = made.Handle
	return spec, err
}

func (r *rig) createIn(class string, p parameters, name string, spec *volume.Spec) *volume.Spec {
	r.Helper()
	spec, err := r.tryIn(class, p, name, spec, volume.Source{})
	r.NoError(err)
	return spec
}

// writeSynced writes size bytes that are not zeros.
func writeSynced(path string, size int) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if _, err := f.Write(bytes.Repeat([]byte{7}, size)); err != nil {
		return err
	}
	return f.Sync()
}

// fillDisk takes all the room of the plugin's disk, as a neighbour might.
func (r *rig) fillDisk() { r.fill(r.dir) }

func (r *rig) fill(dir string) {
	f, err := os.Create(filepath.Join(dir, "neighbour"))
	r.NoError(err)
	defer func() { r.NoError(f.Close()) }()
	for at, piece := int64(0), int64(64*mib); piece >= 4096; {
		if unix.Fallocate(int(f.Fd()), 0, at, piece) == nil {
			at += piece
		} else {
			piece /= 2
		}
	}
}

func (r *rig) expand(spec *volume.Spec, size int64) error {
	_, err := r.p.ExpandVolume(r.ctx, volume.ExpandVolumeRequest{Spec: spec, Size: size})
	return err
}

func TestDeletedFilesGiveTheirRoomBack(t *testing.T) {
	each(t, "ext4 xfs", func(r *rig, kind string) {
		spec := r.copyOf("data", template(kind, 300*mib), volume.Source{})
		u := r.up(spec).write("kept")
		empty := r.allocated(r.file(spec))
		churn := func() {
			big := filepath.Join(u.target, "big")
			r.NoError(writeSynced(big, 48*mib))
			r.NoError(r.p.Maintain(r.ctx))
			r.Greater(r.allocated(r.file(spec)), empty+40*mib)
			r.NoError(os.Remove(big))
		}

		churn()
		r.Eventually(func() bool { // a filesystem frees a deleted file's blocks a moment later
			r.command("sync", "-f", u.target)
			return r.p.Maintain(r.ctx) == nil && r.allocated(r.file(spec)) < empty+8*mib
		}, time.Minute, 10*time.Millisecond)
		churn()
		u.down()
		r.Less(r.allocated(r.file(spec)), empty+8*mib)
		r.up(spec).reads("kept").down()
	})
}

func TestReservedVolumeKeepsItsRoom(t *testing.T) {
	r := newRig(t)
	r.moveTo("xfs", "600M")
	spec := r.createIn("safe", reserved, "data", template("ext4", 32*mib))
	r.NoError(r.expand(spec, 64*mib))
	u := r.up(spec)
	r.NoError(writeSynced(filepath.Join(u.target, "big"), 40*mib))
	snapshot, err := r.snapshot("before", spec)
	r.NoError(err)
	clone, err := r.tryIn("safe", reserved, "clone", template("ext4", 80*mib), snapshot)
	r.NoError(err)
	c := r.up(clone)

	trimmer, _ := mount.AsTrimmer(r.m)
	r.Error(trimmer.Trim(r.ctx, mount.TrimRequest{Path: u.target, Length: 64 * mib}), "as by the weekly fstrim")
	r.NoError(r.p.Maintain(r.ctx))
	r.fillDisk()
	for _, holder := range []*use{u, c} {
		r.NoError(writeSynced(filepath.Join(holder.target, "big"), 50*mib), "over what the snapshot has too, and beyond")
		holder.down()
	}
	r.GreaterOrEqual(r.allocated(r.file(spec)), int64(64*mib))
	r.GreaterOrEqual(r.allocated(r.file(clone)), int64(80*mib))
}

func TestWhatDoesNotFitIsRefusedWithTheFreeFigure(t *testing.T) {
	r := newRig(t)
	r.moveTo("tmpfs", "64m")
	spec := r.createIn("safe", reserved, "data", template("block", 40*mib))
	refused := func(err error) {
		r.Helper()
		r.ErrorIs(err, volume.ErrExhausted)
		r.ErrorContains(err, "has 23Mi free")
		r.False(volume.MayHaveHappened(err))
	}
	_, err := r.tryIn("safe", reserved, "huge", template("ext4", 8<<40), volume.Source{})
	refused(err)
	_, err = r.tryIn("safe", reserved, "clone", spec, volume.Source{Volume: spec.Handle})
	refused(err)
	_, err = r.tryIn("pooled", parameters{image.ParameterPoolSize: "1Gi"}, "small", template("block", 0), volume.Source{})
	refused(err)
	refused(r.expand(spec, 80*mib))
	r.EqualValues(40*mib, r.allocated(r.file(spec)))
	r.noLeftovers()
	_, err = r.tryIn("thin", nil, "data", spec, volume.Source{})
	r.ErrorIs(err, volume.ErrConflict)
}

func TestThinVolumeAfterAReservedOneIsTrimmed(t *testing.T) {
	r := newSerialRig(t) // so that both get the same device
	r.up(r.createIn("safe", reserved, "first", template("ext4", 0))).down()
	u := r.up(r.create("second", "ext4"))
	trimmer, _ := mount.AsTrimmer(r.m)
	r.NoError(trimmer.Trim(r.ctx, mount.TrimRequest{Path: u.target, Length: 16 * mib}))
	u.down()
}

func TestVolumesOnAMissingDiskAreUnavailable(t *testing.T) {
	r := newRig(t)
	disk, mountPoint := r.mkdir(), r.mkdir()
	plug := func() { r.NoError(r.m.Bind(r.ctx, mount.BindRequest{Source: disk, Target: mountPoint})) }
	plug()
	class := parameters{image.ParameterDir: mountPoint + "/my, volumes/"}
	spec := r.createIn("far", class, "data", template("ext4", 0))
	r.up(spec).write("far away").down()
	snapshot, err := r.snapshot("before", spec)
	r.NoError(err)
	images, _ := filepath.Glob(disk + "/my, volumes/*/*/*/image")
	r.Len(images, 2)
	near := r.create("near", "block")

	r.NoError(r.m.Unmount(r.ctx, mount.UnmountRequest{Target: mountPoint}))
	r.restart(r.m)
	missing := func(_ any, err error) {
		r.Helper()
		r.ErrorIs(err, volume.ErrUnavailable)
		r.NotErrorIs(err, volume.ErrNotFound)
		r.ErrorContains(err, "is not mounted")
		r.True(volume.Retryable(err))
	}
	missing(r.p.Attach(r.ctx, volume.AttachRequest{Spec: spec}))
	missing(r.tryIn("far", class, "data", spec, volume.Source{}))
	missing(r.tryIn("far", class, "new", spec, volume.Source{}))
	missing(r.tryIn("other", parameters{image.ParameterDir: mountPoint + "/other"}, "new", spec, volume.Source{}))
	missing(r.try("restored", spec, snapshot))
	missing(r.p.FindVolume(r.ctx, volume.FindVolumeRequest{Spec: spec}))
	missing(r.p.ListVolumes(r.ctx, volume.ListVolumesRequest{}))
	missing(r.p.Capacity(r.ctx, volume.CapacityRequest{Parameters: class}))
	missing(nil, r.delete(spec))
	missing(nil, r.p.DeleteSnapshot(r.ctx, volume.DeleteSnapshotRequest{ID: snapshot.Snapshot}))
	r.NoError(r.detach(spec))
	r.up(near).down()
	bare, err := os.ReadDir(mountPoint)
	r.NoError(err)
	r.Empty(bare)

	plug()
	r.up(spec).reads("far away").down()
	r.up(r.copyOf("restored", spec, snapshot)).reads("far away").down()
	r.NoError(r.delete(spec))
	r.NoError(r.p.DeleteSnapshot(r.ctx, volume.DeleteSnapshotRequest{ID: snapshot.Snapshot}))
	images, _ = filepath.Glob(disk + "/my, volumes/*/*/*")
	r.Empty(images)
}

func (r *rig) pools() []string {
	files, err := filepath.Glob(r.dir + "/pools/*/image")
	r.NoError(err)
	return files
}

func (r *rig) poolsAreDown() {
	r.Helper()
	r.Eventually(func() bool {
		mounts, err := r.m.List(r.ctx, filepath.Join(r.dir, "mounts"))
		for _, file := range r.pools() {
			if _, err := r.disks.FindLoop(r.ctx, file); err == nil {
				return false
			}
		}
		return err == nil && len(mounts) == 0
	}, time.Minute, 5*time.Millisecond)
}

func (r *rig) roomIn(class string, p parameters) int64 {
	room, err := r.p.Capacity(r.ctx, volume.CapacityRequest{Class: class, Parameters: p})
	r.NoError(err)
	return room
}

func TestPool(t *testing.T) {
	r := newRig(t)
	r.Cleanup(func() { _ = r.p.Close() })
	class := parameters{image.ParameterPoolSize: "320Mi"}
	spec := r.createIn("fast", class, "data", template("ext4", 64*mib))
	r.poolsAreDown()
	r.GreaterOrEqual(r.allocated(r.pools()[0]), int64(320*mib))

	u := r.up(spec).write("first")
	r.NoError(writeSynced(filepath.Join(u.target, "big"), 32*mib))
	before := r.roomIn("fast", class)
	snapshot, err := r.snapshot("before", spec)
	r.NoError(err)
	clone, err := r.tryIn("fast", class, "clone", spec, snapshot)
	r.NoError(err)
	r.InDelta(before, r.roomIn("fast", class), 4*mib, "copies are reflinks")
	u.write("second")
	c := r.up(clone).reads("first")
	direct, err := os.ReadFile("/sys/block/" + filepath.Base(c.attachment.DevicePath) + "/loop/dio")
	r.NoError(err)
	r.Equal("1\n", string(direct), "a clone is cached once too")
	c.down()
	outside := r.copyOf("outside", spec, snapshot)

	larger := parameters{image.ParameterPoolSize: "400Mi"}
	r.NoError(r.p.GrowPool(r.ctx, "fast", larger))
	r.Greater(r.roomIn("fast", larger), before+60*mib)
	r.NoError(r.p.GrowPool(r.ctx, "fast", class), "a pool never shrinks")
	r.GreaterOrEqual(r.allocated(r.pools()[0]), int64(400*mib))
	u.reads("second").down()
	r.poolsAreDown()

	r.up(spec)
	r.NoError(r.p.Close())
	r.NoError(r.m.Reboot())
	r.restart(r.m)
	r.up(spec).reads("second").down()
	listed, err := r.p.ListVolumes(r.ctx, volume.ListVolumesRequest{})
	r.NoError(err)
	r.Len(listed, 3)

	r.NoError(r.delete(spec))
	r.NoError(r.delete(clone))
	r.Len(r.pools(), 1, "the snapshot needs it")
	r.NoError(r.p.DeleteSnapshot(r.ctx, volume.DeleteSnapshotRequest{ID: snapshot.Snapshot}))
	r.NoError(r.p.Close())
	r.Empty(r.pools())
	r.poolsAreDown()
	r.up(outside).reads("first").down()
}

func TestFullPoolHarmsNoOther(t *testing.T) {
	r := newRig(t)
	r.Cleanup(func() { _ = r.p.Close() })
	class := parameters{image.ParameterPoolSize: "300Mi"}
	greedy := r.up(r.createIn("one", class, "greedy", template("block", 1<<30)))
	modest := r.up(r.createIn("two", class, "modest", template("ext4", 0)))
	r.Error(writeSynced(greedy.target, 300*mib))
	r.NoError(writeSynced(modest.canary(), 8*mib))

	greedy.down()
	modest.down()
	r.poolsAreDown()
	disks, err := r.p.Disks(r.ctx)
	r.NoError(err)
	full := map[string]bool{}
	for _, disk := range disks {
		if disk.Pool {
			full[disk.Class] = disk.NearlyFull()
		}
	}
	r.Equal(map[string]bool{"one": true, "two": false}, full)
	r.NoError(r.delete(greedy.spec))
}

// pausedFinds holds each look for the device of a snapshot, which a restore makes under the snapshot's lock.
type pausedFinds struct {
	mount.Disks
	arrived chan struct{}
	proceed chan struct{}
}

func (p pausedFinds) FindLoop(ctx context.Context, file string) (mount.Loop, error) {
	if filepath.Base(filepath.Dir(filepath.Dir(file))) == "snapshots" {
		p.arrived <- struct{}{}
		<-p.proceed
	}
	return p.Disks.FindLoop(ctx, file)
}

func TestClonesOfOneSnapshotRunTogether(t *testing.T) {
	r := newRig(t)
	spec := r.create("data", "block")
	snapshot, err := r.snapshot("template", spec)
	r.NoError(err)
	paused := pausedFinds{r.disks, make(chan struct{}), make(chan struct{})}
	r.restart(paused)
	names := []string{"a", "b", "c"}
	done := make(chan error)
	for _, name := range names {
		go func() {
			_, err := r.try(name, spec, snapshot)
			done <- err
		}()
	}
	for range names {
		select {
		case <-paused.arrived:
		case <-time.After(time.Minute):
			r.FailNow("one clone waits for another")
		}
	}
	close(paused.proceed)
	for range names {
		r.NoError(<-done)
	}
}

func TestBadClassParameters(t *testing.T) {
	r := newRig(t)
	for want, class := range map[string]parameters{
		"absolute path":           {"dir": "volumes"},
		`did you mean "poolSize"`: {"poolsize": "1Gi"},
		"give a unit":             {"poolSize": "100"},
		"write 10Gi":              {"poolSize": "10GB"},
		`"true" or "false"`:       {"reserve": "always"},
	} {
		_, err := r.tryIn("bad", class, "data", template("block", 0), volume.Source{})
		r.ErrorIs(err, volume.ErrInvalid)
		r.ErrorContains(err, want)
	}
}

func TestTheFirstFormatOfAnImagesPlaceStillOpens(t *testing.T) {
	p := image.New()
	require.NoError(t, p.Init(volume.VolumeHost{Dir: "../../testdata/roots/v1/image"}))
	images, err := p.Images()
	require.NoError(t, err)
	require.Len(t, images, 1)
	assert.Contains(t, images[0].Path, "/mounts/pool-cdcd")
	_, err = p.FindVolume(t.Context(), volume.FindVolumeRequest{Spec: image.Spec(images[0].Handle, image.Options{})})
	assert.ErrorContains(t, err, "/mnt/absent/volumes/volkit-abcdefghijkl")
}

// inContainer is a kernel on which only the plugin's directory comes from the host.
type inContainer struct {
	mount.Disks
	fromHost string
}

func (c inContainer) Locate(_ context.Context, path string) (mount.Location, error) {
	if path == c.fromHost {
		return mount.Location{Path: path, MountPoint: path, FSType: "ext4"}, nil
	}
	return mount.Location{Path: path, MountPoint: "/", FSType: "overlay"}, nil
}

func TestADirInAContainersOwnFilesystemIsRefused(t *testing.T) {
	r := newRig(t)
	r.restart(inContainer{r.disks, r.dir})
	_, err := r.tryIn("far", parameters{image.ParameterDir: r.mkdir()}, "data", template("block", 0), volume.Source{})
	r.ErrorContains(err, "would be lost")
}
