package image_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// held is a manager with a filesystem volume and a block volume of one class, each with two holders.
type held struct {
	*rig
	manager *manager.Manager
	// files has the file that each volume's text is in.
	files []string
}

func (r *rig) hold(class parameters) *held {
	m, err := manager.Open(manager.Config{
		Root: r.mkdir(), Mounter: r.m, Plugins: []volume.VolumePlugin{image.New()},
		Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "far", Provisioner: image.Name, Parameters: class}}},
	})
	r.NoError(err)
	r.Cleanup(func() {
		r.NoError(m.ReleaseWorkload(context.Background(), "app"))
		r.NoError(m.Close())
	})
	h := &held{rig: r, manager: m}
	for name, block := range map[string]bool{"files": false, "block": true} {
		spec, err := m.Create(r.ctx, manager.CreateRequest{Name: name, Size: 16 * mib, Block: block})
		r.NoError(err)
		for _, holder := range []string{name + "-1", name + "-2"} {
			mnt, err := m.Acquire(r.ctx, manager.Request{Workload: "app", Name: holder, Spec: spec})
			r.NoError(err)
			file := mnt.Path
			if !block {
				file = filepath.Join(file, "canary")
			}
			h.files = append(h.files, file)
			r.NoError(os.WriteFile(file, []byte("kept"), 0o600))
			r.command("sync", file)
		}
	}
	return h
}

func (h *held) allAre(state manager.State) {
	h.Helper()
	status, err := h.manager.Audit(h.ctx)
	h.NoError(err)
	h.Len(status.Volumes, 2)
	for _, v := range status.Volumes {
		for _, holder := range v.Holders {
			h.Equal(state, holder.State, "%s: %s", holder.Name, holder.Error)
		}
	}
}

// repairUntil makes passes as an agent would: a volume has to wait for the others to let go of their pool.
func (h *held) repairUntil(done func(reconcileErr error) bool) {
	h.Helper()
	h.Eventually(func() bool {
		_, err := h.manager.Reconcile(h.ctx)
		return done(err)
	}, time.Minute, 10*time.Millisecond)
}

func succeeded(err error) bool { return err == nil }

func (h *held) allAreWhole() {
	h.Helper()
	h.allAre(manager.StateReady)
	for _, file := range h.files {
		data, err := os.ReadFile(file)
		h.NoError(err)
		h.Equal("kept", strings.TrimRight(string(data), "\x00"))
	}
}

func TestHoldersOfADeadPoolAreBrokenUntilRepaired(t *testing.T) {
	r := newRig(t)
	h := r.hold(smallPool)
	h.allAreWhole()
	mounts, err := r.m.List(r.ctx, r.m.Dir())
	r.NoError(err)
	for _, m := range mounts {
		if m.FSType == "xfs" {
			r.shutDown(m.Path)
		}
	}

	h.allAre(manager.StateBroken)
	h.repairUntil(succeeded)
	h.allAreWhole()
}

func TestHoldersOnADeadDiskAreBrokenUntilItIsMountedAfresh(t *testing.T) {
	t.Parallel()
	for _, fsType := range []string{"ext4", "xfs"} {
		for name, poolSize := range map[string]string{"plain": "", "pooled": "300Mi"} {
			t.Run(fsType+" "+name, func(t *testing.T) {
				r := newRig(t)
				device, err := r.m.NewDevice(500*mib, false)
				r.NoError(err)
				r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: device, FSType: fsType}))
				disk := mount.MountRequest{Source: device, Target: r.mkdir(), FSType: fsType}
				r.NoError(r.m.Mount(r.ctx, disk))
				class := parameters{image.ParameterDir: disk.Target}
				if poolSize != "" {
					class[image.ParameterPoolSize] = poolSize
				}
				h := r.hold(class)
				h.allAreWhole()
				r.shutDown(disk.Target)

				h.allAre(manager.StateBroken)
				h.repairUntil(func(error) bool { return r.m.Unmount(r.ctx, mount.UnmountRequest{Target: disk.Target}) == nil })
				h.allAre(manager.StateBroken)
				r.NoError(r.m.Mount(r.ctx, disk))
				h.repairUntil(succeeded)
				h.allAreWhole()
			})
		}
	}
}
