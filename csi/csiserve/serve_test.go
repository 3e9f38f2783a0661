package csiserve_test

import (
	"compress/gzip"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/volumetest"
)

// driver is a running driver, with a bare client and the adapter.
type driver struct {
	*require.Assertions
	pb.NodeClient
	pb.ControllerClient
	t       *testing.T
	cfg     csiserve.Config
	dir     string
	logs    *observer.ObservedLogs
	conn    *grpc.ClientConn
	adapter *csi.Plugin
	stop    func() error
}

func configure(m machine, cfg csiserve.Config) csiserve.Config {
	cfg.Endpoint = "unix://" + filepath.Join(m.Dir(), "csi.sock")
	cfg.Host = volume.VolumeHost{NodeName: "here", Mounter: m, Dir: filepath.Join(m.Dir(), "state")}
	return cfg
}

func start(t *testing.T, m machine, cfg csiserve.Config) *driver {
	if runtime.GOOS == "windows" {
		t.Skip("gRPC cannot parse a Windows path as a target")
	}
	core, logs := observer.New(zap.DebugLevel)
	d := &driver{Assertions: require.New(t), t: t, cfg: configure(m, cfg), dir: m.Dir(), logs: logs}
	d.cfg.Host.Logger = zap.New(core)
	var err error
	d.stop, err = serve(d.cfg)
	d.NoError(err)
	t.Cleanup(func() { d.NoError(d.stop()) })
	conn, err := grpc.NewClient(d.cfg.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	d.NoError(err)
	d.conn, d.NodeClient, d.ControllerClient = conn, pb.NewNodeClient(conn), pb.NewControllerClient(conn)
	d.adapter, err = csi.Dial(t.Context(), d.cfg.Endpoint)
	d.NoError(err)
	t.Cleanup(func() { _, _ = conn.Close(), d.adapter.Close() })
	return d
}

func (d *driver) path(name string) string { return filepath.Join(d.dir, name) }

func (d *driver) gets(want codes.Code, err error) {
	d.t.Helper()
	d.Equal(want, status.Code(err), "%v", err)
}

func mounted() *pb.VolumeCapability {
	return &pb.VolumeCapability{
		AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
	}
}

func (d *driver) publish(handle, target string, attributes map[string]string) error {
	_, err := d.NodePublishVolume(d.t.Context(), &pb.NodePublishVolumeRequest{VolumeId: handle, TargetPath: target, VolumeCapability: mounted(), VolumeContext: attributes})
	return err
}

func (d *driver) unpublish(handle, target string) error {
	_, err := d.NodeUnpublishVolume(d.t.Context(), &pb.NodeUnpublishVolumeRequest{VolumeId: handle, TargetPath: target})
	return err
}

func TestNames(t *testing.T) {
	for plugin, want := range map[string]string{"volkit/image": "image.volkit", "ebs.csi.aws.com": "ebs.csi.aws.com", "me/my_disk!": "my-disk-.me"} {
		d := start(t, mounttest.New(t), csiserve.Config{Plugin: volumetest.NewFake(t, volumetest.FakeConfig{Name: plugin}).Plugin()})
		d.Equal(want, d.adapter.GetPluginName())
	}
}

func TestBadConfig(t *testing.T) {
	for want, change := range map[string]func(*csiserve.Config){
		"Config.Plugin":     func(c *csiserve.Config) { c.Plugin = nil },
		"no name":           func(c *csiserve.Config) { c.Name = "a/b" },
		"not a UNIX socket": func(c *csiserve.Config) { c.Endpoint = "csi.sock" },
		"too long":          func(c *csiserve.Config) { c.Endpoint += strings.Repeat("x", 200) },
		"Host.Dir":          func(c *csiserve.Config) { c.Host.Dir = "" },
		"allowed directory": func(c *csiserve.Config) { c.Allow = []string{""} },
		"topology value":    func(c *csiserve.Config) { c.NodeLocal, c.Host.NodeName = true, "a b" },
	} {
		cfg := configure(mounttest.New(t), csiserve.Config{Plugin: emptydir.New()})
		change(&cfg)
		_, err := serve(cfg)
		require.ErrorIs(t, err, volume.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
}

func TestSocket(t *testing.T) {
	m := mounttest.New(t)
	path := filepath.Join(m.Dir(), "csi.sock")
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())

	d := start(t, m, csiserve.Config{Plugin: emptydir.New()})
	for _, private := range []string{path, d.path("state/csiserve.db")} {
		info, err := os.Stat(private)
		d.NoError(err)
		d.Equal(os.FileMode(0o600), info.Mode().Perm())
	}
	second := d.cfg
	second.Plugin, second.Host.Dir = emptydir.New(), d.path("other")
	_, err = serve(second)
	d.ErrorContains(err, "another process serves")
	d.FileExists(path)
	d.NoError(d.stop())
	d.NoFileExists(path)

	d.NoError(os.WriteFile(path, []byte("data"), 0o600))
	_, err = serve(second)
	d.ErrorContains(err, "not a socket")
	d.FileExists(path)
}

func TestStateOfOthersIsRefused(t *testing.T) {
	d := start(t, mounttest.New(t), csiserve.Config{Plugin: emptydir.New()})
	d.NoError(d.publish("v", d.path("target"), nil))
	d.NoError(d.stop())
	d.cfg.Plugin = hostpath.New()
	_, err := serve(d.cfg)
	d.ErrorContains(err, "its own directory")

	d.cfg.Host.Dir = t.TempDir()
	newer, err := store.Open(filepath.Join(d.cfg.Host.Dir, "csiserve.db"), store.Options{Version: 2})
	d.NoError(err)
	d.NoError(newer.Close())
	_, err = serve(d.cfg)
	d.ErrorIs(err, store.ErrVersion)
}

// The fixture has one volume, created, attached, staged and published. It must open for good.
func TestStateVersion1(t *testing.T) {
	m, p := mounttest.New(t), &probe{}
	packed, err := os.Open("../../testdata/csiserve/v1.db.gz")
	require.NoError(t, err)
	defer func() { _ = packed.Close() }()
	unpacked, err := gzip.NewReader(packed)
	require.NoError(t, err)
	data, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(m.Dir(), "state"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(m.Dir(), "state/csiserve.db"), data, 0o600))

	d, ctx := start(t, m, csiserve.Config{Plugin: p}), t.Context()
	bare := &volume.Spec{Driver: "probe.test", Handle: "data"}
	d.NoError(d.adapter.TearDown(ctx, volume.TearDownRequest{Spec: bare, TargetPath: "/volkit-fixture/target"}))
	d.NoError(d.adapter.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: bare, StagingPath: "/volkit-fixture/staging"}))
	d.NoError(d.adapter.Detach(ctx, volume.DetachRequest{Spec: bare}))
	d.NoError(d.adapter.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: bare}))
	spec := &volume.Spec{
		Driver: "test/probe", Handle: "data", Attributes: map[string]string{"pool": "private-pool"},
		AccessMode: volume.ReadWriteOncePod, FSType: "xfs", MountOptions: []string{"noatime"},
	}
	d.Equal([]any{
		volume.TearDownRequest{Spec: spec, TargetPath: "/volkit-fixture/target"},
		volume.UnmountDeviceRequest{Spec: spec, StagingPath: "/volkit-fixture/staging"},
		volume.DetachRequest{Spec: spec, Attachment: probeAttachment},
		volume.DeleteVolumeRequest{Spec: spec},
	}, p.take())
}
