package csiserve_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const mib = 1 << 20

// staged makes a volume of 8 MiB, and returns the request that publishes it, but for the target.
func (d *driver) staged(name string, block bool) volume.SetUpRequest {
	spec := d.spec("")
	spec.Block, spec.Capacity = block, 8*mib
	v, err := d.adapter.CreateVolume(d.t.Context(), volume.CreateVolumeRequest{Name: name, Spec: spec})
	d.NoError(err)
	spec.Handle, spec.Attributes = v.Handle, v.Attributes
	staging := d.path(name + "-staging")
	d.NoError(os.Mkdir(staging, 0o750))
	d.NoError(d.adapter.MountDevice(d.t.Context(), volume.MountDeviceRequest{Spec: spec, StagingPath: staging}))
	return volume.SetUpRequest{Spec: spec, StagingPath: staging}
}

// kubelet binds a block target to a path of its own, and asks about that.
func TestBlockVolumeIsFoundAtABindOfItsTarget(t *testing.T) {
	m, ctx := mounttest.KernelWithDisks(t), t.Context()
	d := start(t, m, csiserve.Config{Plugin: image.New(), AttachOnStage: true})
	mapped := func(name string) (handle, path string) {
		req := d.staged(name, true)
		req.TargetPath, path = d.path(name+"-target"), d.path(name+"-map")
		d.NoError(d.adapter.SetUp(ctx, req))
		d.NoError(os.WriteFile(path, nil, 0o600))
		d.NoError(m.Bind(ctx, mount.BindRequest{Source: req.TargetPath, Target: path}))
		return req.Spec.Handle, path
	}
	handle, path := mapped("mine")
	_, foreign := mapped("other")

	stats, err := d.NodeGetVolumeStats(ctx, &pb.NodeGetVolumeStatsRequest{VolumeId: handle, VolumePath: path})
	d.NoError(err)
	d.EqualValues(8*mib, stats.Usage[0].Total)
	d.NoError(errOf(d.NodeExpandVolume(ctx, &pb.NodeExpandVolumeRequest{VolumeId: handle, VolumePath: path})))
	for _, wrong := range []string{foreign, d.dir, d.path("missing"), "relative"} {
		d.gets(codes.NotFound, errOf(d.NodeGetVolumeStats(ctx, &pb.NodeGetVolumeStatsRequest{VolumeId: handle, VolumePath: wrong})))
	}
}

// kubelet starts the Pods of one volume at once, and measures each meanwhile.
func TestParallelCallsOnOneVolumeAllSucceed(t *testing.T) {
	d, ctx := start(t, mounttest.KernelWithDisks(t), csiserve.Config{Plugin: image.New(), AttachOnStage: true}), t.Context()
	shared := d.staged("shared", false)
	var pods sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		pods.Go(func() {
			req := shared
			req.TargetPath = d.path(fmt.Sprint("target-", i))
			errs[i] = errors.Join(
				d.adapter.SetUp(ctx, req),
				errOf(d.adapter.Stats(ctx, volume.StatsRequest{Spec: req.Spec, Path: req.TargetPath})),
				d.unpublish(req.Spec.Handle, req.TargetPath),
			)
		})
	}
	pods.Wait()
	d.NoError(errors.Join(errs...))
}

func TestSizesThatCannotBeServedAreOutOfRange(t *testing.T) {
	d, ctx := start(t, mounttest.KernelWithDisks(t), csiserve.Config{Plugin: image.New()}), t.Context()
	request := func(name, fsType string, size int64) *pb.CreateVolumeRequest {
		use := mounted()
		use.GetMount().FsType = fsType
		return &pb.CreateVolumeRequest{Name: name, VolumeCapabilities: []*pb.VolumeCapability{use}, CapacityRange: &pb.CapacityRange{RequiredBytes: size}}
	}
	source, err := d.CreateVolume(ctx, request("source", "ext4", 16*mib))
	d.NoError(err)
	handle := source.Volume.VolumeId
	clone := func(size int64) error {
		req := request("clone", "ext4", size)
		req.VolumeContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Volume{Volume: &pb.VolumeContentSource_VolumeSource{VolumeId: handle}}}
		return errOf(d.CreateVolume(ctx, req))
	}
	expand := func(size int64) error {
		return errOf(d.ControllerExpandVolume(ctx, &pb.ControllerExpandVolumeRequest{VolumeId: handle, CapacityRange: &pb.CapacityRange{RequiredBytes: size}}))
	}
	for words, err := range map[string]error{
		"at least 300 MiB":   errOf(d.CreateVolume(ctx, request("small", "xfs", 16*mib))),
		"0 to 1 PiB":         errOf(d.CreateVolume(ctx, request("huge", "ext4", 1<<60))),
		"at least that many": clone(8 * mib),
		"too small to grow":  clone(1 << 40),
		"1 PiB":              expand(1 << 60),
		"grow past":          expand(1 << 40),
	} {
		d.ErrorContains(err, words)
		d.gets(codes.OutOfRange, err)
	}
	d.gets(codes.InvalidArgument, errOf(d.CreateVolume(ctx, request("odd", "fat", 16*mib))))
}

func TestAWaitEndsWithItsCaller(t *testing.T) {
	p := &probe{}
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	arrived, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	on(p, func(r volume.MountDeviceRequest) error {
		if r.Spec.Handle == "slow" {
			close(arrived)
			<-release
		}
		return nil
	})
	go func() { done <- d.stage("slow", d.path("a")) }()
	<-arrived
	p.take()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	errs := make([]error, 2)
	var waiting sync.WaitGroup
	waiting.Go(func() { errs[0] = errOf(d.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: "slow"})) })
	waiting.Go(func() {
		errs[1] = errOf(d.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{VolumeId: "other", StagingTargetPath: d.path("a"), VolumeCapability: mounted()}))
	})
	unrelated := d.stage("other", d.path("b"))
	waiting.Wait()
	calls := p.take()
	close(release)
	d.NoError(errors.Join(<-done, unrelated))
	d.gets(codes.DeadlineExceeded, errs[0])
	d.gets(codes.DeadlineExceeded, errs[1])
	d.Len(calls, 1, "only the unrelated call reaches the plugin")
}
