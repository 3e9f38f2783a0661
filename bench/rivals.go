package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	swarmcsi "github.com/moby/swarmkit/v2/agent/csi"
	"github.com/moby/swarmkit/v2/agent/exec"
	"github.com/moby/swarmkit/v2/api"
	swarmlog "github.com/moby/swarmkit/v2/log"
	"github.com/moby/swarmkit/v2/node/plugin"
	"github.com/sirupsen/logrus"
	bolt "go.etcd.io/bbolt"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

var ctx = context.Background()

// ours is volkit with its defaults.
type ours struct {
	*manager.Manager
	cfg manager.Config
}

// volkit opens a manager on a new root, and has it connect.
func (b *bench) volkit(m mode) *ours {
	var opts []csi.Option
	if m == idle || m == slow {
		opts = append(opts, csi.WithUnmountedTargets())
	}
	o := &ours{cfg: manager.Config{Root: b.fresh(), Plugins: []volume.VolumePlugin{csi.New(driverName, b.socket, opts...)}}}
	o.Manager = must(manager.Open(o.cfg))
	first := b.handles(m, 1)[0]
	check(errors.Join(o.up(first), o.down(first)))
	return o
}

func (o *ours) hold(workload, handle string) error {
	_, err := o.Acquire(ctx, manager.Request{Workload: workload, Name: "data", Spec: &volume.Spec{Driver: driverName, Handle: handle}})
	return err
}

func (o *ours) up(handle string) error   { return o.hold(handle, handle) }
func (o *ours) down(handle string) error { return o.Release(ctx, handle, "data") }
func (o *ours) end()                     { check(o.Close()) }

// bare makes the same calls and nothing else. It makes a staging directory only for a driver that mounts on it.
type bare struct {
	node pb.NodeClient
	dir  string
}

func (b *bench) bare() bare {
	dir := b.fresh()
	check(os.Mkdir(dir, 0o750))
	return bare{pb.NewNodeClient(b.conn), dir + "/"}
}

var asFilesystem = &pb.VolumeCapability{
	AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
	AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

func (g bare) stage(handle string) error {
	_, err := g.node.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{VolumeId: handle, StagingTargetPath: g.dir + handle, VolumeCapability: asFilesystem})
	return err
}

func (g bare) publish(handle, holder string) error {
	_, err := g.node.NodePublishVolume(ctx, &pb.NodePublishVolumeRequest{
		VolumeId: handle, StagingTargetPath: g.dir + handle, TargetPath: g.dir + handle + "." + holder, VolumeCapability: asFilesystem,
	})
	return err
}

func (g bare) up(handle string) error { return errors.Join(g.stage(handle), g.publish(handle, "a")) }

// upDurably adds what no caller can do without, if it is to obey CSI and survive a crash.
func (g bare) upDurably(s *store.Store, handle string) error {
	commit := func() error {
		return s.Wait(ctx, s.Write(store.Change{Key: store.Key{Bucket: "records", Name: handle}, Value: make([]byte, 256)}))
	}
	return errors.Join(commit(), os.Mkdir(g.dir+handle, 0o750), g.up(handle), commit())
}

func (g bare) down(handle string) error {
	_, err := g.node.NodeUnpublishVolume(ctx, &pb.NodeUnpublishVolumeRequest{VolumeId: handle, TargetPath: g.dir + handle + ".a"})
	if err == nil {
		_, err = g.node.NodeUnstageVolume(ctx, &pb.NodeUnstageVolumeRequest{VolumeId: handle, StagingTargetPath: g.dir + handle})
	}
	return err
}

// ledger is the least that durability takes: one small record in a synced bbolt commit.
type ledger struct{ *bolt.DB }

func (b *bench) ledger() ledger { return ledger{must(bolt.Open(b.fresh(), 0o600, nil))} }

func (l ledger) commit() error {
	return l.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte("records"))
		if err != nil {
			return err
		}
		return bucket.Put([]byte("volume"), make([]byte, 256))
	})
}

// dockerPlugin presents the driver as Docker does to Swarm.
type dockerPlugin struct{ socket string }

func (dockerPlugin) Name() string                                       { return driverName }
func (dockerPlugin) ScopedPath(path string) string                      { return path }
func (dockerPlugin) Client() plugin.Client                              { return nil }
func (p dockerPlugin) Addr() net.Addr                                   { return &net.UnixAddr{Net: "unix", Name: p.socket} }
func (p dockerPlugin) Get(_, _ string) (plugin.Plugin, error)           { return p, nil }
func (p dockerPlugin) GetAllManagedPluginsByCap(string) []plugin.Plugin { return []plugin.Plugin{p} }

// Swarm is as silent as volkit. Its package also takes over gRPC's log, in the driver too.
func init() { swarmlog.L.Logger.SetLevel(logrus.ErrorLevel) }

type swarm struct{ exec.VolumesManager }

// swarm returns Swarm's node volume manager, connected.
func (b *bench) swarm() swarm {
	s := swarm{swarmcsi.NewManager(dockerPlugin{b.socket}, nil)}
	if len(must(s.Plugins().NodeInfo(ctx))) != 1 {
		check(errors.New("swarm does not find the driver"))
	}
	return s
}

// up hands Swarm all the volumes at once, as its dispatcher does. Swarm tells nobody when one is ready.
func (s swarm) up(handles []string) {
	assignments := make([]api.VolumeAssignment, len(handles))
	for i, handle := range handles {
		assignments[i] = api.VolumeAssignment{ID: handle, VolumeID: handle, Driver: &api.Driver{Name: driverName}, AccessMode: &api.VolumeAccessMode{
			Scope: api.VolumeScopeSingleNode, Sharing: api.VolumeSharingNone, AccessType: &api.VolumeAccessMode_Mount{Mount: &api.VolumeAccessMode_MountVolume{}},
		}}
	}
	s.Add(assignments...)
	for _, handle := range handles {
		_, err := s.Get(handle)
		for ; errors.Is(err, exec.ErrDependencyNotReady); _, err = s.Get(handle) {
			time.Sleep(2 * time.Millisecond)
		}
		check(err)
	}
}
