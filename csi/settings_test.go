package csi_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/volume"
)

const (
	k8s   = "csi.storage.k8s.io/"
	label = "system_u:object_r:container_file_t:s0:c1,c2"
)

type settings = volume.DriverSettings

// setUp publishes req at the rig's target.
func (r *rig) setUp(t *testing.T, req volume.SetUpRequest) error {
	req.Spec, req.StagingPath, req.TargetPath, req.Attachment = r.spec, r.staging, r.target, r.attachment
	return r.plugin.SetUp(t.Context(), req)
}

func TestTraitsFollowSettings(t *testing.T) {
	tokens := []volume.TokenRequest{{Audience: "vault"}}
	keep := volume.Traits{KeepOwnership: true}
	for i, c := range []struct {
		settings settings
		spec     volume.Spec
		want     volume.Traits
		refusal  string
	}{
		{want: keep},
		{spec: volume.Spec{FSType: "ext4"}},
		{spec: volume.Spec{FSType: "ext4", AccessMode: volume.ReadWriteOncePod}},
		{spec: volume.Spec{FSType: "ext4", AccessMode: volume.ReadWriteMany}, want: keep},
		{settings: settings{FSGroupPolicy: volume.FSGroupNone}, spec: volume.Spec{FSType: "ext4"}, want: keep},
		{settings: settings{FSGroupPolicy: volume.FSGroupFile}, spec: volume.Spec{AccessMode: volume.ReadWriteMany}},
		{settings: settings{FSGroupPolicy: volume.FSGroupFile}, spec: volume.Spec{ReadOnly: true}, want: keep},
		{settings: settings{SELinuxMount: true}, spec: volume.Spec{Block: true}, want: keep},
		{
			settings: settings{SELinuxMount: true, Republish: true, TokenRequests: tokens},
			want:     volume.Traits{KeepOwnership: true, SELinuxMount: true, Republish: true, TokenRequests: tokens},
		},
		{settings: settings{Ephemeral: true}, spec: volume.Spec{Ephemeral: true, FSType: "ext4"}, want: volume.Traits{Ephemeral: true}},
		{settings: settings{FSGroupPolicy: "file"}, refusal: "fsGroupPolicy"},
		{spec: volume.Spec{Ephemeral: true}, refusal: "not known to take inline"},
		{settings: settings{Ephemeral: true}, spec: volume.Spec{Ephemeral: true, Block: true}, refusal: "block"},
		{settings: settings{Ephemeral: true, NoPersistent: true}, refusal: "only inline"},
	} {
		if c.spec.Driver = "d"; !c.spec.Ephemeral {
			c.spec.Handle = "vol"
		}
		traits, err := csi.New("d", "/unused.sock", csi.WithSettings(c.settings)).Describe(&c.spec)
		if c.refusal != "" {
			requireNoEffect(t, err, volume.ErrInvalid)
			assert.ErrorContains(t, err, c.refusal)
			continue
		}
		require.NoError(t, err, i)
		unasked := c.want.KeepOwnership && c.settings.FSGroupPolicy == "" && !c.spec.Block && !c.spec.ReadOnly && c.spec.AccessMode != volume.ReadOnlyMany
		assert.Equal(t, unasked, traits.GroupIgnored != "", i)
		traits.GroupIgnored = ""
		assert.Equal(t, c.want, traits, i)
	}
}

func TestChangedSettingsApplyAtOnceAndBlockNoTeardown(t *testing.T) {
	var now atomic.Pointer[settings]
	now.Store(&settings{})
	r := newRig(t, csitest.Config{Attach: true, Stage: true}, csi.WithSettingsFrom(func(string) settings { return *now.Load() }))
	assert.Equal(t, capability.Yes, answers(t, r.plugin)[capability.Attach].Verdict)
	r.must(t, attach, stage, publish)

	now.Store(&settings{SkipAttach: true, Ephemeral: true, NoPersistent: true, FSGroupPolicy: "wrong"})
	assert.Equal(t, capability.No, answers(t, r.plugin)[capability.Attach].Verdict)
	requireNoEffect(t, r.step(t.Context(), publish), volume.ErrInvalid)
	r.must(t, unpublish, unstage, detach)
	assert.Equal(t, lifecycle, r.methods())
}

func TestInlineVolumeIsOnlyPublished(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, Stage: true, Ephemeral: true}, csi.WithSettings(settings{Ephemeral: true}))
	r.spec = &volume.Spec{Driver: r.Name(), Handle: "inline", Ephemeral: true, AccessMode: volume.ReadWriteMany, Attributes: map[string]string{"size": "1"}}
	r.must(t, attach, stage, publish)
	sent := last[*pb.NodePublishVolumeRequest](r)
	assert.Equal(t, map[string]string{"size": "1", k8s + "ephemeral": "true"}, sent.GetVolumeContext())
	assert.Empty(t, sent.GetStagingTargetPath())
	assert.Equal(t, pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, sent.GetVolumeCapability().GetAccessMode().GetMode())
	assert.Len(t, r.Volumes(), 2)
	r.must(t, unpublish, unstage, detach)
	assert.Len(t, r.Volumes(), 1)
	assert.Equal(t, []string{publish, unpublish}, r.methods())
}

func TestWorkloadIsToldOnlyOnPublishAndCannotBeForged(t *testing.T) {
	for _, asked := range []bool{false, true} {
		r := newRig(t, csitest.Config{Attach: true, Stage: true}, csi.WithSettings(settings{WorkloadInfo: asked}))
		own := maps.Clone(r.spec.Attributes)
		for _, key := range []string{"pod.name", "pod.namespace", "pod.uid", "POD.UID", "serviceAccount.name", "serviceAccount.tokens", "ephemeral"} {
			r.spec.Attributes[k8s+key] = "true"
		}
		given := maps.Clone(r.spec.Attributes)
		r.must(t, attach, stage)
		require.NoError(t, r.setUp(t, volume.SetUpRequest{WorkloadInfo: volume.WorkloadInfo{Name: "web", Namespace: "shop", UID: "7"}}))
		assert.Equal(t, own, last[*pb.ControllerPublishVolumeRequest](r).GetVolumeContext())
		assert.Equal(t, own, last[*pb.NodeStageVolumeRequest](r).GetVolumeContext())
		if asked {
			maps.Copy(own, map[string]string{
				k8s + "pod.name": "web", k8s + "pod.namespace": "shop", k8s + "pod.uid": "7", k8s + "serviceAccount.name": "", k8s + "ephemeral": "false",
			})
		}
		assert.Equal(t, own, last[*pb.NodePublishVolumeRequest](r).GetVolumeContext())
		assert.Equal(t, given, r.spec.Attributes)
	}
}

func TestTokensReachOnlyTheDriver(t *testing.T) {
	const key = k8s + "serviceAccount.tokens"
	for _, inSecret := range []bool{false, true} {
		r := newRig(t, csitest.Config{}, csi.WithSettings(settings{TokenRequests: []volume.TokenRequest{{Audience: "vault"}}, TokensInSecret: inSecret}))
		core, logs := observer.New(zap.DebugLevel)
		require.NoError(t, r.plugin.Init(volume.VolumeHost{Logger: zap.New(core)}))
		for _, bad := range []string{"", "\xff", strings.Repeat("x", volume.MaxMapSize+1)} {
			requireNoEffect(t, r.setUp(t, volume.SetUpRequest{Tokens: map[string]volume.Token{"vault": {Value: bad}}}), volume.ErrInvalid)
		}
		requireNoEffect(t, r.setUp(t, volume.SetUpRequest{Secret: volume.Secret{key: "forged"}}), volume.ErrInvalid)
		assert.Empty(t, r.Calls())

		req := volume.SetUpRequest{Secret: volume.Secret{"password": "hush-1"}, Tokens: map[string]volume.Token{
			"vault": {Value: `hush"2`, Expires: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)},
			"other": {Value: "hush-3"},
		}}
		require.NoError(t, r.setUp(t, req))
		sent := last[*pb.NodePublishVolumeRequest](r)
		with, without := sent.GetVolumeContext(), sent.GetSecrets()
		if inSecret {
			with, without = without, with
		}
		assert.JSONEq(t, `{"vault": {"token": "hush\"2", "expirationTimestamp": "2030-01-02T03:04:05Z"}}`, with[key])
		assert.NotContains(t, without, key)
		assert.Equal(t, "hush-1", sent.GetSecrets()["password"])
		assert.Len(t, req.Secret, 1)

		r.FailBefore(publish, status.Errorf(codes.Internal, "refused %v %s %q", sent, with, with))
		err := r.setUp(t, req)
		require.ErrorContains(t, err, "refused")
		assert.NotContains(t, fmt.Sprintf("%v %+v %#v", err, err, err), "hush")
		require.NotEmpty(t, logs.All())
		assert.NotContains(t, fmt.Sprint(logs.All()), "hush")
	}
}

func TestGroupAndLabelAreSentOnStageAndPublish(t *testing.T) {
	for offered, group := range map[bool]string{false: "", true: "0"} {
		r := newRig(t, csitest.Config{Stage: true, MountGroup: offered})
		node, err := r.plugin.NodeInfo(t.Context())
		require.NoError(t, err)
		assert.Equal(t, offered, node.MountGroup)
		r.spec.MountOptions = []string{"noatime"}
		req := volume.SetUpRequest{FSGroup: new(int64(0)), SELinuxLabel: label}
		require.NoError(t, r.plugin.MountDevice(t.Context(), volume.MountDeviceRequest{Spec: r.spec, StagingPath: r.staging, FSGroup: req.FSGroup, SELinuxLabel: label}))
		require.NoError(t, r.setUp(t, req))
		for _, c := range []*pb.VolumeCapability{last[*pb.NodeStageVolumeRequest](r).GetVolumeCapability(), last[*pb.NodePublishVolumeRequest](r).GetVolumeCapability()} {
			assert.Equal(t, group, c.GetMount().GetVolumeMountGroup())
			assert.Equal(t, []string{"noatime", `context="` + label + `"`}, c.GetMount().GetMountFlags())
		}
		r.FailBefore(publish, status.Errorf(codes.Internal, "bad option context=%q", label))
		assert.NotContains(t, r.setUp(t, req).Error(), "container_file_t")
		requireNoEffect(t, r.setUp(t, volume.SetUpRequest{FSGroup: new(int64(-1))}), volume.ErrInvalid)
	}
}

func TestDriverFindsTheNodeFull(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true, MaxVolumes: 5, AttachLimit: 1, Topology: map[string]string{"zone": "a"}})
	node, err := r.plugin.NodeInfo(t.Context())
	require.NoError(t, err)
	assert.Equal(t, volume.NodeInfo{ID: "csitest-node", MaxVolumes: 5, Topology: map[string]string{"zone": "a"}}, node)
	r.must(t, attach)
	r.spec = r.AddVolume("second")
	err = r.step(t.Context(), attach)
	requireNoEffect(t, err, volume.ErrExhausted)
	assert.True(t, volume.Retryable(err))
}

func TestOnlyADriverThatAttachesNeedsNodeGetInfo(t *testing.T) {
	for _, c := range []struct{ attach, skip bool }{{false, false}, {true, true}, {true, false}} {
		r := newRig(t, csitest.Config{Attach: c.attach, MountGroup: true}, csi.WithSettings(settings{SkipAttach: c.skip}))
		r.FailBefore("NodeGetInfo", status.Error(codes.Unimplemented, "no"))
		node, err := r.plugin.NodeInfo(t.Context())
		if c.attach && !c.skip {
			requireNoEffect(t, err, volume.ErrInvalid)
			assert.False(t, volume.Retryable(err))
		} else {
			require.NoError(t, err)
			assert.Equal(t, volume.NodeInfo{MountGroup: true}, node)
		}
	}
}

func TestNodeInfoAsksAgainForAnIDThatWasMissing(t *testing.T) {
	r := newRig(t, csitest.Config{Attach: true})
	remove := r.Intercept(func(_ context.Context, call csitest.Call, act func() error) error {
		if call.Method == "NodeGetInfo" {
			return nil
		}
		return act()
	})
	_, err := r.plugin.NodeInfo(t.Context())
	requireNoEffect(t, err, volume.ErrUnavailable)
	remove()
	node, err := r.plugin.NodeInfo(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "csitest-node", node.ID)
}
