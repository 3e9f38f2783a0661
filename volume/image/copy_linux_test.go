package image_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// frozen goes by the kernel's refusal to freeze twice.
func (r *rig) frozen(path string) bool {
	if r.disks.Freeze(r.ctx, path) != nil {
		return true
	}
	r.NoError(r.disks.Thaw(r.ctx, path))
	return false
}

func TestSnapshotOfABusyWriter(t *testing.T) {
	each(t, "xfs ext4", func(r *rig, kind string) {
		origin := r.up(r.create("v", kind))
		record := func(n int64) string { return fmt.Sprintf("%07d\n", n) }
		log, err := os.OpenFile(origin.canary(), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
		r.NoError(err)
		var synced atomic.Int64
		var writer sync.WaitGroup
		writer.Go(func() {
			for n := int64(0); ; n = synced.Add(1) {
				if _, err := log.WriteString(record(n)); err != nil {
					assert.ErrorIs(r.T, err, os.ErrClosed)
					return
				}
				assert.NoError(r.T, os.WriteFile(filepath.Join(origin.target, fmt.Sprint(n%50)), make([]byte, n%9000), 0o600))
			}
		})
		defer writer.Wait()
		defer func() { _ = log.Close() }()
		waitFor := func(n int64) { r.Eventually(func() bool { return synced.Load() >= n }, time.Minute, time.Millisecond) }
		waitFor(10)
		before := synced.Load()
		snap, err := r.snapshot("s", origin.spec)
		r.NoError(err)
		waitFor(synced.Load() + 2)

		larger, readOnly := template(kind, 2*origin.spec.Capacity), template(kind, 0)
		readOnly.AccessMode = volume.ReadOnlyMany
		var want strings.Builder
		for n := range before {
			want.WriteString(record(n))
		}
		for _, spec := range []*volume.Spec{
			r.copyOf("restored", larger, snap),
			r.copyOf("clone", larger, volume.Source{Volume: origin.spec.Handle}),
			r.copyOf("read-only", readOnly, snap),
		} {
			if kind == "ext4" {
				r.fsck(spec) // before a mount can repair anything; xfs_repair wants one first
			}
			u := r.up(spec)
			got, err := os.ReadFile(u.canary())
			r.NoError(err)
			r.True(strings.HasPrefix(string(got), want.String()), "%d records were synced, and the copy has %q", before, got)
			if spec.AccessMode == volume.ReadOnlyMany {
				r.Error(os.WriteFile(u.attachment.DevicePath, []byte("lost"), 0))
				continue
			}
			r.Greater(u.total(), origin.spec.Capacity)
			u.down()
			r.fsck(spec)
		}
		r.noLeftovers()
	})
}

func TestReflinkTakesNoRoomAndCopiesALiveDevice(t *testing.T) {
	r := newRig(t)
	r.moveTo("xfs", "320M")
	data := strings.Repeat("x", 4*mib)
	u := r.up(r.copyOf("v", template("block", 4*mib), empty)).write(data)
	room := func() int64 {
		r.command("sync", u.target)
		r.command("sync", "-f", r.dir)
		room, err := r.p.Capacity(r.ctx, volume.CapacityRequest{})
		r.NoError(err)
		return room
	}
	before := room()
	snap, err := r.snapshot("s", u.spec)
	r.NoError(err)
	r.Less(before-room(), int64(2*mib))
	u.write("later").down()
	r.NoError(r.delete(u.spec))
	r.up(r.copyOf("restored", u.spec, snap)).reads(data).down()
}

func TestWithoutReflinksCopiesAreSparseAndALiveDeviceIsRefused(t *testing.T) {
	r := newRig(t)
	r.moveTo("tmpfs", "8m")
	u := r.up(r.copyOf("v", template("block", 32*mib), empty))
	device, err := os.OpenFile(u.target, os.O_WRONLY, 0)
	r.NoError(err)
	for _, at := range []int64{0, 3*mib - 2, 20 * mib} {
		_, err := device.WriteAt([]byte("data"), at)
		r.NoError(err)
	}
	r.NoError(device.Close())
	_, err = r.snapshot("s", u.spec)
	r.ErrorIs(err, volume.ErrConflict)
	u.down()
	clone := r.file(r.copyOf("clone", u.spec, volume.Source{Volume: u.spec.Handle}))
	r.Equal(r.hash(r.file(u.spec)), r.hash(clone))
	r.LessOrEqual(r.allocated(clone), r.allocated(r.file(u.spec)))
}

func TestFreezeInProgressIsLeftAlone(t *testing.T) {
	r := newRig(t)
	u := r.up(r.create("v", "ext4"))
	var frozen bool
	r.restart(spy{r.disks, func() {
		r.restart(r.m)
		frozen = r.frozen(u.target)
	}})
	_, err := r.snapshot("s", u.spec)
	r.NoError(err)
	r.True(frozen)
}

func TestFreezeLeftByAKillIsThawed(t *testing.T) {
	if dir := os.Getenv("IMAGE_TEST_DIR"); dir != "" {
		disks, _ := mount.AsDisks(mount.New(mount.Config{}))
		p := image.New()
		require.NoError(t, p.Init(volume.VolumeHost{Dir: dir, Mounter: spy{disks, func() {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}}}))
		_, err := p.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Name: "s", Spec: image.Spec(os.Getenv("IMAGE_TEST_HANDLE"), image.Options{})})
		t.Fatal("survived: ", err)
	}
	each(t, "xfs ext4", func(r *rig, kind string) {
		u := r.up(r.create("v", kind)).write("kept")
		kill := func() {
			child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
			child.Env = append(os.Environ(), "IMAGE_TEST_DIR="+r.dir, "IMAGE_TEST_HANDLE="+u.spec.Handle)
			out, err := child.CombinedOutput()
			r.ErrorContains(err, "killed", "%s", out)
			r.True(r.frozen(u.target))
		}
		kill()
		r.restart(r.m)
		r.False(r.frozen(u.target), "after a start")

		kill()
		snaps, err := r.p.ListSnapshots(r.ctx, volume.ListSnapshotsRequest{})
		r.NoError(err)
		r.Empty(snaps)
		r.False(r.frozen(u.target), "after any use")

		kill()
		r.NoError(mount.UnmountAll(r.ctx, r.m, u.target))
		r.NoError(mount.UnmountAll(r.ctx, r.m, u.staging))
		r.NoError(r.detach(u.spec), "after losing its mounts")
		r.fsck(u.spec)
		r.up(u.spec).reads("kept").down()
		r.NoError(r.delete(u.spec))
		r.noLeftovers()
	})
}
