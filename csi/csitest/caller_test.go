package csitest_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// caller drives one volume by raw gRPC. Its fields are what it sends; tests spoil them.
type caller struct {
	t          testing.TB
	ctx        context.Context
	m          mounttest.Machine
	d          *csitest.Driver
	node       csi.NodeClient
	controller csi.ControllerClient

	handle, nodeID, staging, target     string
	capability                          *csi.VolumeCapability
	readOnly                            bool
	attributes, publishContext, secrets map[string]string
}

var full = csitest.Config{Attach: true, Stage: true}

// newCaller starts a driver on m that must see no breach.
func newCaller(t testing.TB, m mounttest.Machine, cfg csitest.Config) caller {
	cfg.Mounter = m
	c := connect(t, m, csitest.New(t, cfg))
	if !cfg.Stage {
		c.staging = ""
	}
	return c
}

func connect(t testing.TB, m mounttest.Machine, d *csitest.Driver) caller {
	c := caller{t: t, ctx: t.Context(), m: m, d: d, nodeID: "csitest-node", capability: mountAs(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER)}
	c.redial()
	return c.volume("data")
}

func (c *caller) redial() {
	c.node = csi.NewNodeClient(dial(c.t, c.d.Endpoint()))
	c.controller = csi.NewControllerClient(dial(c.t, c.d.ControllerEndpoint()))
}

func dial(t testing.TB, endpoint string, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(endpoint, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (c caller) volume(handle string) caller {
	c.handle, c.attributes = handle, c.d.AddVolume(handle).Attributes
	c.staging, c.target = c.mkdir(handle+"-staging"), filepath.Join(c.m.Dir(), handle+"-target")
	return c
}

func (c caller) mkdir(name string) string {
	dir := filepath.Join(c.m.Dir(), name)
	assert.NoError(c.t, os.MkdirAll(dir, 0o750))
	return dir
}

func (c caller) second() caller { c.target += "2"; return c }

func mountAs(mode csi.VolumeCapability_AccessMode_Mode) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	}
}

func (c *caller) block() {
	c.capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
}

func (c *caller) attach() error {
	reply, err := c.controller.ControllerPublishVolume(c.ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: c.handle, NodeId: c.nodeID, VolumeCapability: c.capability, Readonly: c.readOnly, VolumeContext: c.attributes, Secrets: c.secrets,
	})
	c.publishContext = reply.GetPublishContext()
	return err
}

func (c caller) detach() error {
	_, err := c.controller.ControllerUnpublishVolume(c.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: c.handle, NodeId: c.nodeID})
	return err
}

func (c caller) stage() error {
	_, err := c.node.NodeStageVolume(c.ctx, &csi.NodeStageVolumeRequest{
		VolumeId: c.handle, StagingTargetPath: c.staging, VolumeCapability: c.capability,
		VolumeContext: c.attributes, PublishContext: c.publishContext, Secrets: c.secrets,
	})
	return err
}

func (c caller) unstage() error {
	_, err := c.node.NodeUnstageVolume(c.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: c.handle, StagingTargetPath: c.staging})
	return err
}

func (c caller) publish() error {
	_, err := c.node.NodePublishVolume(c.ctx, &csi.NodePublishVolumeRequest{
		VolumeId: c.handle, StagingTargetPath: c.staging, TargetPath: c.target, VolumeCapability: c.capability, Readonly: c.readOnly,
		VolumeContext: c.attributes, PublishContext: c.publishContext, Secrets: c.secrets,
	})
	return err
}

func (c caller) unpublish() error {
	_, err := c.node.NodeUnpublishVolume(c.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: c.handle, TargetPath: c.target})
	return err
}

// up takes the first n of attach, stage and publish.
func (c *caller) up(n int) {
	c.t.Helper()
	for _, step := range []func(*caller) error{(*caller).attach, (*caller).stage, (*caller).publish}[:n] {
		require.NoError(c.t, step(c))
	}
}

func (c caller) ok(errs ...error) {
	c.t.Helper()
	for i, err := range errs {
		require.NoError(c.t, err, "call %d", i)
	}
}

func (c caller) gets(code codes.Code, err error) {
	c.t.Helper()
	require.Equal(c.t, code, status.Code(err), "%v", err)
}

func (c caller) inspect(path string) mount.Info {
	info, err := c.m.Inspect(c.t.Context(), path)
	require.NoError(c.t, err)
	return info
}

func (c caller) mounts() int {
	entries, err := c.m.List(c.t.Context(), c.m.Dir())
	require.NoError(c.t, err)
	n := 0
	for _, entry := range entries {
		if entry.Path != c.m.Dir() {
			n++
		}
	}
	return n
}

func inBackground(call func() error) <-chan error {
	answer := make(chan error, 1)
	go func() { answer <- call() }()
	return answer
}
