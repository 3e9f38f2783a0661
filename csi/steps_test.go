package csi_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

func TestOnlyAdvertisedStepsAreSent(t *testing.T) {
	for _, cfg := range []csitest.Config{
		{}, {Attach: true}, {Stage: true}, {Attach: true, Stage: true},
		{Split: true, Stage: true}, {Split: true, Attach: true, Stage: true}, {NodeOnly: true, Stage: true},
	} {
		t.Run(fmt.Sprintf("attach=%t,stage=%t,split=%t,nodeOnly=%t", cfg.Attach, cfg.Stage, cfg.Split, cfg.NodeOnly), func(t *testing.T) {
			r := newRig(t, cfg)
			attaches, err := r.plugin.CanAttach(t.Context(), r.spec)
			require.NoError(t, err)
			assert.Equal(t, cfg.Attach, attaches)
			stages, err := r.plugin.CanDeviceMount(t.Context(), r.spec)
			require.NoError(t, err)
			assert.Equal(t, cfg.Stage, stages)
			assert.Zero(t, r.Count("NodeGetInfo"), "no step has needed the node's id yet")

			r.must(t, lifecycle...)
			assert.Equal(t, slices.DeleteFunc(slices.Clone(lifecycle), func(rpc string) bool {
				return !cfg.Attach && (rpc == attach || rpc == detach) || !cfg.Stage && (rpc == stage || rpc == unstage)
			}), r.methods())
			assert.Equal(t, cfg.Stage, last[*pb.NodePublishVolumeRequest](r).GetStagingTargetPath() != "")
			assert.Equal(t, cfg.Attach, r.Count("NodeGetInfo") == 1)
			assert.Equal(t, 1, r.Count("NodeGetCapabilities"))
		})
	}
}

func TestRegistryAndAdapterServeWithoutTheManager(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		ctx := t.Context()
		driver := csitest.New(t, csitest.Config{Mounter: machine, Stage: true})
		spec := driver.AddVolume("data")
		plugins := registry.New()
		require.NoError(t, plugins.InitPlugins([]volume.VolumePlugin{
			newPlugin(t, "other.example.com", socketIn(t, "absent.sock")),
			newPlugin(t, driver.Name(), driver.Endpoint()),
		}, volume.VolumeHost{Mounter: machine}))
		p, err := plugins.FindDeviceMountablePluginBySpec(ctx, spec)
		require.NoError(t, err)

		staging, target := filepath.Join(machine.Dir(), "staging"), filepath.Join(machine.Dir(), "target")
		require.NoError(t, os.Mkdir(staging, 0o750))
		require.NoError(t, p.MountDevice(ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: staging}))
		require.NoError(t, p.SetUp(ctx, volume.SetUpRequest{Spec: spec, StagingPath: staging, TargetPath: target}))
		require.NoError(t, machine.WriteFile(filepath.Join(target, "canary"), []byte("alive")))
		require.NoError(t, p.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: target}))
		require.NoError(t, p.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: spec, StagingPath: staging}))

		assert.FileExists(t, filepath.Join(driver.DataDir("data"), "canary"))
		mounts, err := machine.List(ctx, machine.Dir())
		require.NoError(t, err)
		for _, m := range mounts {
			assert.NotContains(t, []string{staging, target}, m.Path)
		}
	})
}

func TestRequestsCarryTheSpecUnchanged(t *testing.T) {
	attributes := map[string]string{"pool": " fast, 100% ", "Empty": ""}
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Attributes: attributes})
	const handle = "../a b#c?d%2F/é"
	r.AddVolume(handle)
	r.spec = csi.Spec(r.Name(), handle, csi.Options{Attributes: attributes, FSType: "xfs", MountOptions: []string{"noatime", "a=b"}})
	r.secret = volume.Secret{"user.Name-1_": "pass word\n"}
	r.must(t, lifecycle...)

	for _, call := range r.Calls() {
		assert.Equal(t, handle, call.Handle)
	}
	staged, published := last[*pb.NodeStageVolumeRequest](r), last[*pb.NodePublishVolumeRequest](r)
	for _, req := range []interface {
		GetVolumeContext() map[string]string
		GetSecrets() map[string]string
		GetVolumeCapability() *pb.VolumeCapability
	}{last[*pb.ControllerPublishVolumeRequest](r), staged, published} {
		assert.Equal(t, attributes, req.GetVolumeContext())
		assert.EqualValues(t, r.secret, req.GetSecrets())
		assert.Equal(t, "xfs", req.GetVolumeCapability().GetMount().GetFsType())
		assert.Equal(t, r.spec.MountOptions, req.GetVolumeCapability().GetMount().GetMountFlags())
	}
	require.NotEmpty(t, r.attachment.PublishContext)
	assert.Equal(t, r.attachment.PublishContext, staged.GetPublishContext())
	assert.Equal(t, r.attachment.PublishContext, published.GetPublishContext())
	assert.EqualValues(t, r.secret, last[*pb.ControllerUnpublishVolumeRequest](r).GetSecrets())
}

func TestSpecSharesNoMemoryWithItsOptions(t *testing.T) {
	opts := csi.Options{
		Attributes: map[string]string{"a": "b"}, MountOptions: []string{"x"}, AccessMode: volume.ReadWriteMany,
		Block: true, FSType: "xfs", ReadOnly: true, Secrets: volume.SecretRefs{Stage: volume.SecretRef{Name: "s"}},
	}
	spec := csi.Spec("d", "h", opts)
	opts.Attributes["a"], opts.MountOptions[0] = "changed", "changed"
	assert.Equal(t, &volume.Spec{
		Driver: "d", Handle: "h", Attributes: map[string]string{"a": "b"}, MountOptions: []string{"x"},
		AccessMode: volume.ReadWriteMany, Block: true, FSType: "xfs", ReadOnly: true, Secrets: opts.Secrets,
	}, spec)
}

func TestAccessModesFollowKubernetes(t *testing.T) {
	for mode, want := range map[volume.AccessMode][2]string{
		volume.ReadWriteOnce:    {"SINGLE_NODE_WRITER", "SINGLE_NODE_MULTI_WRITER"},
		volume.ReadWriteOncePod: {"SINGLE_NODE_WRITER", "SINGLE_NODE_SINGLE_WRITER"},
		volume.ReadOnlyMany:     {"MULTI_NODE_READER_ONLY", "MULTI_NODE_READER_ONLY"},
		volume.ReadWriteMany:    {"MULTI_NODE_MULTI_WRITER", "MULTI_NODE_MULTI_WRITER"},
	} {
		for i, multiWriter := range []bool{false, true} {
			t.Run(fmt.Sprint(mode, multiWriter), func(t *testing.T) {
				r := newRig(t, csitest.Config{Attach: true, Stage: true, MultiWriter: multiWriter})
				r.spec.AccessMode = mode
				r.must(t, lifecycle...)
				published := last[*pb.NodePublishVolumeRequest](r)
				for _, c := range []*pb.VolumeCapability{
					last[*pb.ControllerPublishVolumeRequest](r).GetVolumeCapability(),
					last[*pb.NodeStageVolumeRequest](r).GetVolumeCapability(),
					published.GetVolumeCapability(),
				} {
					assert.Equal(t, want[i], c.GetAccessMode().GetMode().String())
				}
				assert.Equal(t, mode == volume.ReadOnlyMany, published.GetReadonly())
			})
		}
	}
}

func TestBlockVolumeIsSentAsBlock(t *testing.T) {
	r := newRig(t, csitest.Config{Stage: true, NoMounts: true})
	r.spec.Block, r.spec.FSType = true, "ext4"
	r.must(t, lifecycle...)
	assert.NotNil(t, last[*pb.NodePublishVolumeRequest](r).GetVolumeCapability().GetBlock())
}

func TestAttachIsReadOnlyOnlyWhereAdvertised(t *testing.T) {
	for _, advertised := range []bool{false, true} {
		for _, readOnly := range []bool{false, true} {
			r := newRig(t, csitest.Config{Attach: true, PublishReadOnly: advertised})
			r.spec.ReadOnly = readOnly
			r.must(t, lifecycle...)
			assert.Equal(t, advertised && readOnly, last[*pb.ControllerPublishVolumeRequest](r).GetReadonly())
			assert.Equal(t, readOnly, last[*pb.NodePublishVolumeRequest](r).GetReadonly())
		}
	}
}

func TestDetachAlwaysNamesANode(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Split: true, NodeID: "node-7"})
	// Answering without acting gives an empty reply.
	remove := r.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == "NodeGetInfo" {
			return nil
		}
		return act()
	})
	requireNoEffect(t, r.step(t.Context(), detach), volume.ErrUnavailable)
	assert.Empty(t, r.Calls())
	remove()

	r.must(t, detach)
	req := last[*pb.ControllerUnpublishVolumeRequest](r)
	assert.Equal(t, "node-7", req.GetNodeId())
	assert.Equal(t, pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED, req.GetReason())
}

func TestNamedNodeNeedsNoNodeSocket(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Split: true, NodeID: "far"})
	r.plugin = newPlugin(t, r.Name(), socketIn(t, "absent.sock"), csi.WithController(r.ControllerEndpoint()))
	var err error
	r.attachment, err = r.plugin.Attach(t.Context(), volume.AttachRequest{Spec: r.spec, NodeID: "far"})
	require.NoError(t, err)
	assert.Equal(t, "far", r.attachment.NodeID)
	r.must(t, detach)
	assert.Equal(t, []string{attach, detach}, r.methods())
}

func TestNodeIDIsAskedAgainOnlyAfterAFailureOrReconnect(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true})
	for range 2 {
		r.FailBefore("NodeGetInfo", status.Error(codes.Internal, "no metadata yet"))
		requireNoEffect(t, r.step(t.Context(), attach), volume.ErrUnavailable)
	}
	r.must(t, attach, attach, detach)
	assert.Equal(t, 3, r.Count("NodeGetInfo"))

	require.NoError(t, r.RestartWith(func(c *csitest.Config) { c.NodeID = "renamed" }))
	r.must(t, attach)
	assert.Equal(t, "renamed", r.attachment.NodeID)
}

func TestAttachIsNeverGuessed(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Split: true})
	r.must(t, attach)

	r.plugin = newPlugin(t, r.Name(), r.Endpoint())
	_, err := r.plugin.CanAttach(t.Context(), r.spec)
	for _, err := range []error{err, r.step(t.Context(), attach), r.step(t.Context(), detach)} {
		requireNoEffect(t, err, volume.ErrInvalid)
		for _, wayOut := range []string{"--csi-controller", "pass the attachment", "attachRequired"} {
			assert.ErrorContains(t, err, wayOut)
		}
	}
	r.must(t, stage, publish, unpublish, unstage) // with the attachment made elsewhere

	other := newRig(t, csitest.Config{NodeOnly: true})
	r.plugin = newPlugin(t, r.Name(), r.Endpoint(), csi.WithController(other.Endpoint()))
	_, err = r.plugin.CanAttach(t.Context(), r.spec)
	requireNoEffect(t, err, volume.ErrInvalid)
	assert.ErrorContains(t, err, "serves no controller")
}

func TestSkipAttachAsksNoController(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true}, csi.WithSettings(volume.DriverSettings{SkipAttach: true}))
	attaches, err := r.plugin.CanAttach(t.Context(), r.spec)
	require.NoError(t, err)
	assert.False(t, attaches)
	r.must(t, attach, detach)
	assert.Zero(t, r.Count("GetPluginInfo"))
}

func TestNodeCallsWorkWhileTheControllerIsDown(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Split: true})
	r.must(t, attach)
	absent := socketIn(t, "absent.sock")
	var err error
	r.plugin, err = csi.Dial(t.Context(), r.Endpoint(), csi.WithController(absent))
	require.NoError(t, err)
	defer func() { require.NoError(t, r.plugin.Close()) }()

	r.must(t, stage, publish, unpublish, unstage)
	require.NoError(t, r.plugin.Ping(t.Context()))
	err = r.step(t.Context(), detach)
	requireNoEffect(t, err, volume.ErrUnavailable)
	assert.ErrorContains(t, err, "absent.sock")
}

func TestOddCapabilitiesAreTolerated(t *testing.T) {
	driver := &oddDriver{name: "odd", caps: []*pb.NodeServiceCapability{{}}}
	for _, value := range []pb.NodeServiceCapability_RPC_Type{0, 4, 1, 1, 99, -1} {
		driver.caps = append(driver.caps, &pb.NodeServiceCapability{Type: &pb.NodeServiceCapability_Rpc{Rpc: &pb.NodeServiceCapability_RPC{Type: value}}})
	}
	path := socketIn(t, "csi.sock")
	driver.serve(t, path)
	p, spec := newPlugin(t, "odd", path), csi.Spec("odd", "vol", csi.Options{})
	stages, err := p.CanDeviceMount(t.Context(), spec)
	require.NoError(t, err)
	assert.True(t, stages)
	attaches, err := p.CanAttach(t.Context(), spec)
	require.NoError(t, err)
	assert.False(t, attaches)
}

func TestBadRequestsAreRefusedBeforeAnyCall(t *testing.T) {
	const private = "hunter2"
	withSecret := []string{attach, stage, publish, detach}
	for name, c := range map[string]struct {
		spoil func(*rig)
		rpcs  []string
	}{
		"nil spec":         {func(r *rig) { r.spec = nil }, lifecycle},
		"no handle":        {func(r *rig) { r.spec.Handle = "" }, lifecycle},
		"huge handle":      {func(r *rig) { r.spec.Handle = strings.Repeat("x", 1<<20) }, lifecycle},
		"another driver":   {func(r *rig) { r.spec.Driver = "other" }, lifecycle},
		"binary attribute": {func(r *rig) { r.spec.Attributes["k"] = private + "\xff" }, lifecycle},
		"secret key":       {func(r *rig) { r.secret = volume.Secret{"password=" + private: ""} }, withSecret},
		"empty secret key": {func(r *rig) { r.secret = volume.Secret{"": private} }, withSecret},
		"binary secret":    {func(r *rig) { r.secret = volume.Secret{"key": private + "\xff"} }, withSecret},
		"huge secret":      {func(r *rig) { r.secret = volume.Secret{"key": strings.Repeat(private, 1<<16)} }, withSecret},
		"binary context":   {func(r *rig) { r.attachment.PublishContext = map[string]string{"k": private + "\xff"} }, []string{stage, publish}},
		"binary node id":   {func(r *rig) { r.attachment.NodeID = "\xff" }, []string{detach}},
		"no staging path":  {func(r *rig) { r.staging = "" }, []string{stage, publish, unstage}},
		"relative target":  {func(r *rig) { r.target = "target" }, []string{publish, unpublish}},
		"binary target":    {func(r *rig) { r.target += "\xff" }, []string{publish, unpublish}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, csitest.Config{Attach: true, Stage: true})
			c.spoil(r)
			for _, rpc := range c.rpcs {
				err := r.step(t.Context(), rpc)
				requireNoEffect(t, err, volume.ErrInvalid)
				assert.False(t, volume.Retryable(err))
				assert.NotContains(t, err.Error(), private)
				assert.Less(t, len(err.Error()), 500)
			}
			assert.Empty(t, r.Calls())
		})
	}
}

func TestDescribeAndCanSupportAskNoDriver(t *testing.T) {
	spec, absent := csi.Spec("d", "vol", csi.Options{}), socketIn(t, "absent.sock")
	spec.FSType = "ext4"
	traits, err := csi.New("d", absent, csi.WithUnmountedTargets()).Describe(spec)
	require.NoError(t, err)
	assert.Equal(t, volume.Traits{Unmounted: true}, traits)

	p := csi.New("d", absent)
	traits, err = p.Describe(spec)
	require.NoError(t, err)
	assert.Equal(t, volume.Traits{}, traits)
	_, err = p.Describe(csi.Spec("d", "", csi.Options{}))
	requireNoEffect(t, err, volume.ErrInvalid)
	assert.True(t, p.CanSupport(spec))
	assert.False(t, p.CanSupport(nil))
	assert.False(t, p.CanSupport(&volume.Spec{Driver: "e"}))
}
