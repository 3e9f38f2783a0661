package image_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

var smallPool = parameters{image.ParameterPoolSize: "300Mi"}

func newPoolRig(t *testing.T) *rig {
	r := newRig(t)
	r.Cleanup(func() { _ = r.p.Close() })
	return r
}

// poolMount is the mount point of the only pool.
func (r *rig) poolMount() string {
	return filepath.Join(r.dir, "mounts", filepath.Base(filepath.Dir(r.pools()[0])))
}

// shutDown stops a filesystem, as it stops itself after an error of its disk.
func (r *rig) shutDown(at string) {
	const ioctlShutdown, flushLog = 0x8004587d, 1
	dir, err := os.Open(at)
	r.NoError(err)
	r.NoError(unix.IoctlSetPointerInt(int(dir.Fd()), ioctlShutdown, flushLog))
	r.NoError(dir.Close())
}

func TestPoolThatHasShutDownComesBack(t *testing.T) {
	r := newPoolRig(t)
	files := r.up(r.createIn("fast", smallPool, "files", template("ext4", 0))).write("kept")
	raw := r.up(r.createIn("fast", smallPool, "raw", template("block", 0)))
	files.down()
	files = r.up(files.spec)
	r.shutDown(r.poolMount())

	_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: files.spec})
	r.ErrorIs(err, volume.ErrUnavailable)
	r.ErrorContains(err, "the pool's filesystem has failed")
	r.ErrorIs(r.detach(raw.spec), volume.ErrConflict, "a target still shows its device")
	raw.down()
	files.down()
	r.poolsAreDown()
	r.up(files.spec).reads("kept").down()
}

func TestFullPoolSaysTheWayOut(t *testing.T) {
	r := newPoolRig(t)
	u := r.up(r.createIn("fast", smallPool, "data", template("ext4", 0)))
	r.fill(r.poolMount())
	_, err := r.tryIn("fast", smallPool, "more", template("ext4", 0), volume.Source{})
	r.ErrorIs(err, volume.ErrExhausted)
	r.ErrorContains(err, "raise its poolSize")
	u.down()
}

// busyPools is a kernel on which something, such as udev, has each pool's device open.
type busyPools struct{ mount.Disks }

func (b busyPools) DetachLoop(ctx context.Context, file string) error {
	if strings.Contains(file, "/pools/") {
		return mount.ErrBusy
	}
	return b.Disks.DetachLoop(ctx, file)
}

func TestEmptyPoolIsDeletedInTheEnd(t *testing.T) {
	r := newPoolRig(t)
	spec := r.createIn("fast", smallPool, "data", template("block", 0))
	r.NoError(r.p.Close())
	r.restart(busyPools{r.disks})
	r.NoError(r.delete(spec))
	r.NoError(r.p.Close())
	r.Len(r.pools(), 1)

	r.restart(r.m)
	r.NoError(r.p.Maintain(r.ctx))
	r.Empty(r.pools())
}

func TestMaintainRemovesTheDraftsOfKilledCalls(t *testing.T) {
	r := newPoolRig(t)
	dir := r.mkdir()
	r.createIn("far", parameters{image.ParameterDir: dir}, "far", template("block", 0))
	u := r.up(r.createIn("fast", smallPool, "data", template("block", 0)))
	bases, _ := filepath.Glob(dir + "/*")
	var drafts []string
	for _, root := range []string{r.dir, bases[0], r.poolMount()} {
		draft := filepath.Join(root, "tmp", "vol-"+strings.Repeat("0", 32)+".killed")
		r.NoError(os.MkdirAll(draft, 0o700))
		drafts = append(drafts, draft)
	}
	r.NoError(r.p.Maintain(r.ctx))
	for _, draft := range drafts {
		r.NoDirExists(draft)
	}
	u.down()
}

// A device keeps only the mount through which it was attached, which ends with a driver's container.
func TestVolumeIsLookedAfterWhileItsPoolIsNotMounted(t *testing.T) {
	r := newPoolRig(t)
	u := r.up(r.createIn("fast", smallPool, "data", template("ext4", 64*mib)))
	big := filepath.Join(u.target, "big")
	r.NoError(writeSynced(big, 40*mib))
	r.NoError(os.Remove(big))
	unix.Sync()
	losePool := func() {
		r.NoError(r.p.Close())
		if err := unix.Unmount(r.poolMount(), unix.MNT_DETACH); err != nil {
			r.ErrorIs(err, unix.ENOENT, "the plugin has unmounted it")
		}
	}

	losePool()
	r.restart(r.m)
	r.NoError(r.p.Maintain(r.ctx))
	taken, err := r.p.Usage(r.ctx, volume.UsageRequest{Spec: u.spec})
	r.NoError(err)
	r.Less(taken, int64(20*mib))

	losePool()
	r.NoError(os.MkdirAll(filepath.Join(r.dir, "frozen"), 0o700))
	r.NoError(os.WriteFile(filepath.Join(r.dir, "frozen", u.spec.Handle), nil, 0o600))
	r.NoError(r.disks.Freeze(r.ctx, u.staging))
	r.restart(r.m)
	r.NoError(r.p.Maintain(r.ctx))
	stillFrozen := r.disks.Freeze(r.ctx, u.staging)
	r.NoError(r.disks.Thaw(r.ctx, u.staging))
	r.NoError(stillFrozen)
	u.down()
}

func TestCapacityMakesNothingAndPromisesNoMoreThanThereIs(t *testing.T) {
	r := newPoolRig(t)
	mountPoint := r.mkdir()
	r.Positive(r.roomIn("far", parameters{image.ParameterDir: mountPoint + "/volumes"}))
	r.NoDirExists(mountPoint+"/volumes", "the disk may be mounted there later")

	promised := r.roomIn("fast", smallPool)
	spec := r.createIn("fast", smallPool, "data", template("block", 0))
	there := r.roomIn("fast", smallPool)
	r.LessOrEqual(promised, there)
	r.InDelta(there, promised, 16*mib)
	r.NoError(r.delete(spec))
}

// onBtrfs is a kernel whose disks are btrfs, but for pools.
type onBtrfs struct{ mount.Disks }

func (onBtrfs) Locate(_ context.Context, path string) (mount.Location, error) {
	if strings.Contains(path, "/mounts/pool-") {
		return mount.Location{FSType: "xfs"}, nil
	}
	return mount.Location{FSType: "btrfs"}, nil
}

func TestPoolOnBtrfsCannotReserve(t *testing.T) {
	r := newPoolRig(t)
	r.restart(onBtrfs{r.disks})
	class := parameters{image.ParameterPoolSize: "300Mi", image.ParameterReserve: "true"}
	_, err := r.tryIn("safe", class, "data", template("block", 0), volume.Source{})
	r.ErrorContains(err, "btrfs cannot keep room reserved")
}

func TestHoldersLeaveADirWhoseDiskHasShutDown(t *testing.T) {
	r := newPoolRig(t)
	home := r.dir
	r.moveTo("xfs", "500M")
	disk := r.dir
	r.dir = home
	r.restart(r.m)
	plain := r.up(r.createIn("far", parameters{image.ParameterDir: disk}, "plain", template("ext4", 0)))
	class := parameters{image.ParameterDir: disk, image.ParameterPoolSize: "300Mi"}
	pooled := r.up(r.createIn("fast", class, "pooled", template("ext4", 0)))
	r.NoError(r.p.Close())
	r.shutDown(disk)

	plain.down()
	pooled.down()
	r.ErrorIs(r.delete(plain.spec), volume.ErrUnavailable)
	r.NoError(r.p.Close())
	r.NoError(r.m.Unmount(r.ctx, mount.UnmountRequest{Target: disk}), "so that it can be mounted afresh")
}
