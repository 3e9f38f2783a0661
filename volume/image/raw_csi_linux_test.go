package image_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// serve runs a plugin as a CSI driver until the test ends.
func (r *rig) serve() *grpc.ClientConn {
	endpoint := "unix://" + filepath.Join(r.mkdir(), "csi.sock")
	ctx, stop := context.WithCancel(r.ctx)
	ready := make(chan struct{})
	ended := make(chan error, 1)
	go func() {
		ended <- csiserve.Serve(ctx, csiserve.Config{
			Plugin: image.New(), Endpoint: endpoint, AttachOnStage: true,
			Host:  volume.VolumeHost{NodeName: "node", Dir: r.dir, Mounter: r.m},
			Ready: func(string) { close(ready) },
		})
	}()
	select {
	case <-ready:
	case err := <-ended:
		r.Fatal(err)
	}
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.NoError(err)
	r.Cleanup(func() {
		r.NoError(conn.Close())
		stop()
		r.NoError(<-ended)
	})
	return conn
}

func TestRawThroughCSI(t *testing.T) {
	r := newRig(t)
	conn := r.serve()
	node := pb.NewNodeClient(conn)
	mode := &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}
	files := &pb.VolumeCapability{AccessMode: mode, AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}}}
	block := &pb.VolumeCapability{AccessMode: mode, AccessType: &pb.VolumeCapability_Block{Block: &pb.VolumeCapability_BlockVolume{}}}
	made, err := pb.NewControllerClient(conn).CreateVolume(r.ctx, &pb.CreateVolumeRequest{
		Name: "v", CapacityRange: &pb.CapacityRange{RequiredBytes: 16 * mib}, VolumeCapabilities: []*pb.VolumeCapability{files},
	})
	r.NoError(err)
	id := made.GetVolume().GetVolumeId()
	raw := map[string]string{image.AttributeRaw: "true"}
	staging := r.mkdir()
	stage := func(path string, c *pb.VolumeCapability, attributes map[string]string) error {
		_, err := node.NodeStageVolume(r.ctx, &pb.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: path, VolumeCapability: c, VolumeContext: attributes})
		return err
	}
	unstage := func() {
		_, err := node.NodeUnstageVolume(r.ctx, &pb.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: staging})
		r.NoError(err)
	}

	r.ErrorContains(stage(staging, block, nil), "was made as ext4")
	r.NoError(stage(staging, files, nil))
	r.NoError(os.WriteFile(filepath.Join(staging, "f"), nil, 0o600))
	r.Error(stage(r.mkdir(), block, raw))
	unstage()

	r.NoError(stage(staging, block, raw))
	target := filepath.Join(r.mkdir(), "target")
	_, err = node.NodePublishVolume(r.ctx, &pb.NodePublishVolumeRequest{VolumeId: id, StagingTargetPath: staging, TargetPath: target, VolumeCapability: block, VolumeContext: raw})
	r.NoError(err)
	r.Error(stage(r.mkdir(), files, nil))
	info, err := r.m.Inspect(r.ctx, target)
	r.NoError(err)
	r.Equal(mount.BlockDevice, info.Kind)
	_, err = node.NodeUnpublishVolume(r.ctx, &pb.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
	r.NoError(err)
	unstage()

	r.NoError(stage(staging, files, nil))
	r.FileExists(filepath.Join(staging, "f"))
	unstage()
}
