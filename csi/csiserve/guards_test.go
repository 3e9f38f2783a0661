package csiserve_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/local"
)

func TestBadRequestsReachNoPlugin(t *testing.T) {
	p := &probe{}
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	target := d.path("target")
	for _, path := range []string{"", "target", target + "/", d.dir + "/a/../target", target + "\x00", target + strings.Repeat("x", 5000)} {
		d.gets(codes.InvalidArgument, d.publish("v", path, nil))
		d.gets(codes.InvalidArgument, d.unpublish("v", path))
	}
	for _, handle := range []string{"", "a\x00", strings.Repeat("x", volume.MaxHandleSize+1)} {
		d.gets(codes.InvalidArgument, d.publish(handle, target, nil))
	}
	for _, attributes := range []map[string]string{
		{"big": strings.Repeat("x", volume.MaxMapSize)},
		{"csi.storage.k8s.io/serviceAccount.tokens": "{"},
		{"csi.storage.k8s.io/ephemeral": "true"},
	} {
		d.gets(codes.InvalidArgument, d.publish("v", target, attributes))
	}
	_, err := d.NodePublishVolume(t.Context(), &pb.NodePublishVolumeRequest{VolumeId: "v", TargetPath: target, VolumeCapability: &pb.VolumeCapability{}})
	d.gets(codes.InvalidArgument, err)
	d.Empty(p.take())
}

func TestPublishNeedsTheVolumesOwnStaging(t *testing.T) {
	p := &probe{}
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: p})
	d.NoError(d.stage("other", d.path("staging")))
	p.take()
	for _, staging := range []string{"", d.dir, d.path("staging")} {
		_, err := d.NodePublishVolume(t.Context(), &pb.NodePublishVolumeRequest{
			VolumeId: "v", TargetPath: d.path("target"), StagingTargetPath: staging, VolumeCapability: mounted(),
		})
		d.gets(codes.FailedPrecondition, err)
	}
	d.Empty(p.take())
}

// An emptydir's teardown deletes whatever is at its target.
func TestTeardownDeletesOnlyWhatWasPublished(t *testing.T) {
	m := mounttest.New(t)
	d := start(t, m, csiserve.Config{Plugin: emptydir.New()})
	home, target := d.path("home"), d.path("target")
	d.NoError(os.MkdirAll(filepath.Join(home, "photos"), 0o700))
	d.gets(codes.AlreadyExists, d.publish("v", home, nil))
	d.NoError(d.unpublish("v", home))
	d.DirExists(filepath.Join(home, "photos"))

	d.NoError(d.publish("v", target, map[string]string{"medium": "Memory", "storage.kubernetes.io/csiProvisionerIdentity": "1"}))
	d.gets(codes.AlreadyExists, d.publish("v", target, nil))
	d.gets(codes.AlreadyExists, d.publish("w", target, nil))
	d.NoError(d.unpublish("w", target))
	d.DirExists(target)
	d.NoError(d.stop())

	d = start(t, m, csiserve.Config{Plugin: emptydir.New()})
	d.NoError(d.unpublish("v", target))
	d.NoDirExists(target)
}

func TestHostPathsAreConfined(t *testing.T) {
	for name, plugin := range map[string]volume.VolumePlugin{"hostpath": hostpath.New(), "local": local.New()} {
		t.Run(name, func(t *testing.T) {
			m := mounttest.New(t)
			d := start(t, m, csiserve.Config{Plugin: plugin})
			use := func(handle string, attributes map[string]string) error {
				if name == "local" {
					return d.stage(handle, d.path("staging"))
				}
				return d.publish(handle, d.path("target"), attributes)
			}
			for _, dir := range []string{"open/data", "open-not", "closed", "staging"} {
				d.NoError(os.MkdirAll(d.path(dir), 0o750))
			}
			for link, to := range map[string]string{"open/out": "../closed", "open/dangling": "../closed/new", "alias": "open"} {
				d.NoError(os.Symlink(to, d.path(link)))
			}
			d.gets(codes.PermissionDenied, use(d.path("open/data"), nil))
			d.NoError(d.stop())

			d = start(t, m, csiserve.Config{Plugin: plugin, Allow: []string{d.path("alias")}})
			for _, path := range []string{"closed", "open-not", "open/../closed", "open/out", "open/out/new/deeper", "open/dangling", "open/dangling/x", ""} {
				d.gets(codes.PermissionDenied, use(d.dir+"/"+path, map[string]string{"type": "DirectoryOrCreate"}))
			}
			d.NoDirExists(d.path("closed/new"))
			d.NoError(use(d.path("open/data"), nil))
		})
	}
}

func TestImageHandlesStayInside(t *testing.T) {
	m, ctx := mounttest.KernelWithDisks(t), t.Context()
	d := start(t, m, csiserve.Config{Plugin: image.New()})
	create := func(name string, source volume.Source) (volume.Volume, error) {
		spec := d.spec("")
		spec.Block, spec.Capacity = true, 1<<20
		return d.adapter.CreateVolume(ctx, volume.CreateVolumeRequest{Name: name, Spec: spec, Source: source})
	}
	// The bait is a whole volume, so that only its place is wrong.
	v, err := create("bait", volume.Source{})
	d.NoError(err)
	bait := d.path("bait")
	d.NoError(os.Rename(d.path("state/plugin/volumes/"+v.Handle), bait))
	for _, handle := range []string{bait, "../../../bait", v.Handle + "/../../../../bait", "..", "."} {
		spec := d.spec(handle)
		spec.Block = true
		_, err := d.adapter.Attach(ctx, volume.AttachRequest{Spec: spec})
		d.Error(err, handle)
		_, err = d.adapter.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: spec, Size: 2 << 20})
		d.Error(err, handle)
		_, err = d.adapter.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: "s", Spec: spec})
		d.Error(err, handle)
		for _, source := range []volume.Source{{Volume: handle}, {Snapshot: handle}} {
			_, err = create("copy", source)
			d.Error(err, handle)
		}
		d.NoError(d.adapter.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec}))
		d.NoError(d.adapter.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: handle}))
		info, err := os.Stat(filepath.Join(bait, "image"))
		d.NoError(err, handle)
		d.EqualValues(1<<20, info.Size())
		d.DirExists(d.path("state/plugin/volumes"))
	}
}
