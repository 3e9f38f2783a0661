package csitest_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestBreachesAreCaught(t *testing.T) {
	const invalid, early, absent = codes.InvalidArgument, codes.FailedPrecondition, codes.Unimplemented
	const private = "hunter2-private"
	spoilt := map[string]string{"key": private}
	cases := []struct {
		rule  string
		code  codes.Code
		steps int
		call  func(c *caller) error
	}{
		{"volume_id is required", invalid, 0, func(c *caller) error { c.handle = ""; return c.unpublish() }},
		{"node_id is required", invalid, 0, func(c *caller) error { c.nodeID = ""; return c.attach() }},
		{"NodeGetInfo gives", codes.NotFound, 0, func(c *caller) error { c.nodeID = "other"; return c.attach() }},
		{"NodeGetInfo gives", codes.NotFound, 1, func(c *caller) error { c.nodeID = "other"; return c.detach() }},
		{"only with node_id", invalid, 1, func(c *caller) error {
			_, err := c.controller.ControllerUnpublishVolume(c.ctx, &csi.ControllerUnpublishVolumeRequest{
				VolumeId: c.handle, Reason: csi.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED,
			})
			return err
		}},
		{"PUBLISH_READONLY", invalid, 0, func(c *caller) error { c.readOnly = true; return c.attach() }},
		{"volume_capability is required", invalid, 0, func(c *caller) error { c.capability = nil; return c.attach() }},
		{"must be either block or mount", invalid, 1, func(c *caller) error { c.capability.AccessType = nil; return c.stage() }},
		{"known access mode", invalid, 2, func(c *caller) error { c.capability.AccessMode = nil; return c.publish() }},
		{"only if the driver advertises the SINGLE", early, 1, func(c *caller) error {
			c.capability = mountAs(csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER)
			return c.stage()
		}},
		{"fs_type", invalid, 1, func(c *caller) error { c.capability.GetMount().FsType = strings.Repeat("x", 129); return c.stage() }},
		{"mount flags", invalid, 1, func(c *caller) error {
			c.capability.GetMount().MountFlags = []string{strings.Repeat(private, 300)}
			return c.stage()
		}},
		{"secret's key", invalid, 0, func(c *caller) error { c.secrets = map[string]string{"a b": private}; return c.attach() }},
		{"secrets together", invalid, 1, func(c *caller) error {
			c.secrets = map[string]string{"k": strings.Repeat(private, 300)}
			return c.stage()
		}},
		{"staging_target_path is required", invalid, 1, func(c *caller) error { c.staging = ""; return c.stage() }},
		{"required when the driver stages", early, 2, func(c *caller) error { c.staging = ""; return c.publish() }},
		{"must be absolute", invalid, 1, func(c *caller) error { c.staging = "here"; return c.unstage() }},
		{"must be absolute", invalid, 2, func(c *caller) error { c.target = "here"; return c.publish() }},
		{"must be absolute", invalid, 2, func(c *caller) error { c.target = "here"; return c.unpublish() }},
		{"volume_context unchanged", invalid, 0, func(c *caller) error { c.attributes = nil; return c.attach() }},
		{"volume_context unchanged", invalid, 1, func(c *caller) error { c.attributes = spoilt; return c.stage() }},
		{"volume_context unchanged", invalid, 2, func(c *caller) error { c.attributes["more"] = private; return c.publish() }},
		{"publish_context unchanged", invalid, 2, func(c *caller) error { c.publishContext = nil; return c.publish() }},
		{"publish_context unchanged", invalid, 1, func(c *caller) error { stale := *c; c.ok(c.detach()); c.up(1); return stale.stage() }},
		{"leave publish_context unset", invalid, 0, func(c *caller) error {
			c.with(func(cfg *csitest.Config) { cfg.Attach = false })
			c.publishContext = spoilt
			return c.stage()
		}},
		{"ControllerPublishVolume must succeed", early, 0, (*caller).stage},
		{"NodeStageVolume must succeed", early, 1, (*caller).publish},
		{"NodeStageVolume must succeed", early, 2, func(c *caller) error { c.ok(c.unstage()); return c.publish() }},
		{"NodeStageVolume must succeed", early, 1, func(c *caller) error {
			c.d.FailAfter("NodeStageVolume", errLost)
			c.gets(codes.Unavailable, c.stage())
			return c.publish()
		}},
		{"before unstaging", early, 3, (*caller).unstage},
		{"before unstaging", codes.Unavailable, 3, func(c *caller) error { c.d.FailBefore("NodeUnstageVolume", errLost); return c.unstage() }},
		{"every target before detaching", early, 3, (*caller).detach},
		{"unstage before detaching", early, 2, (*caller).detach},
		{"one staging path", early, 2, func(c *caller) error { c.staging = c.mkdir("other"); return c.stage() }},
		{"one staging path", early, 2, func(c *caller) error { c.staging = c.mkdir("other"); return c.publish() }},
		{"differ from the staging path", invalid, 2, func(c *caller) error { c.target = c.staging; return c.publish() }},
		{"create the staging directory", early, 1, func(c *caller) error { c.staging += "-missing"; return c.stage() }},
		{"create the parent", early, 2, func(c *caller) error { c.target = filepath.Join(c.target, "deeper"); return c.publish() }},
		{"driver creates the target", early, 2, func(c *caller) error { c.target = c.mkdir("made"); return c.publish() }},
		{"paths of its own", early, 2, func(c *caller) error { o := c.volume("other"); o.up(1); o.staging = c.staging; return o.stage() }},
		{"paths of its own", early, 3, func(c *caller) error { o := c.volume("other"); o.up(2); o.target = c.target; return o.publish() }},
		{"after a reboot", early, 3, func(c *caller) error { c.ok(c.m.Reboot()); return c.publish() }},
		{"as it was staged", early, 2, func(c *caller) error { c.block(); return c.publish() }},
		{"same volume_capability", early, 3, func(c *caller) error { c.capability.GetMount().FsType = "xfs"; return c.second().publish() }},
		{"one target at a time", early, 0, func(c *caller) error {
			c.with(func(cfg *csitest.Config) { cfg.MultiWriter = true })
			c.capability = mountAs(csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER)
			c.up(3)
			return c.second().publish()
		}},
		{"advertises its capability", absent, 1, func(c *caller) error { c.with(func(cfg *csitest.Config) { cfg.Stage = false }); return c.stage() }},
		{"advertises its capability", absent, 0, func(c *caller) error { c.with(func(cfg *csitest.Config) { cfg.Attach = false }); return c.detach() }},
		{"advertises its capability", absent, 0, func(c *caller) error {
			_, err := c.controller.CreateVolume(c.ctx, &csi.CreateVolumeRequest{Name: "new"})
			return err
		}},
		{"CONTROLLER_SERVICE", absent, 0, func(c *caller) error { c.with(func(cfg *csitest.Config) { cfg.NodeOnly = true }); return c.attach() }},
		{"socket that serves", absent, 0, func(c *caller) error {
			c.with(func(cfg *csitest.Config) { cfg.Split = true })
			c.controller = csi.NewControllerClient(dial(c.t, c.d.Endpoint()))
			return c.attach()
		}},
		{"authority", invalid, 0, func(c *caller) error {
			c.node = csi.NewNodeClient(dial(c.t, c.d.Endpoint(), grpc.WithAuthority("%2Frun%2Fcsi.sock")))
			return c.unpublish()
		}},
		{"one call at a time", codes.Aborted, 1, func(c *caller) error {
			gate := c.d.Hold("NodeStageVolume")
			first := inBackground(c.stage)
			<-gate.Arrived()
			err := c.unstage()
			gate.Release()
			c.ok(<-first)
			return err
		}},
	}
	for _, tc := range cases {
		t.Run(tc.rule, func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
				d, err := csitest.Start(csitest.Config{Mounter: m, Attach: true, Stage: true})
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, d.Close()) })
				c := connect(t, m, d)
				c.up(tc.steps)
				require.NoError(t, d.Err())
				c.gets(tc.code, tc.call(&c))
				require.ErrorContains(t, d.Err(), tc.rule)
				require.NotContains(t, d.Err().Error(), "\n", "one breach only")
				require.NotContains(t, d.Err().Error(), private)
			})
		})
	}
}

type spy struct {
	testing.TB
	cleanup  func()
	failures string
}

func (s *spy) Cleanup(f func())  { s.cleanup = f }
func (s *spy) Error(args ...any) { s.failures += fmt.Sprint(args...) }

func TestBreachFailsTheTest(t *testing.T) {
	s, m := &spy{TB: t}, mounttest.New(t)
	c := connect(t, m, csitest.New(s, csitest.Config{Mounter: m, Stage: true}))
	c.gets(codes.FailedPrecondition, c.publish())
	s.cleanup()
	require.Equal(t, `csitest: NodePublishVolume of volume "data" broke a rule of CSI: NodeStageVolume must succeed before a volume is published`, s.failures)
}
