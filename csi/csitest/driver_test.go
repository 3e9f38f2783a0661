package csitest_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestLifecycleWithEveryCallRepeated(t *testing.T) {
	for _, cfg := range []csitest.Config{{}, {Attach: true}, {Stage: true, NodeOnly: true}, full, {Attach: true, Stage: true, Split: true}} {
		t.Run(fmt.Sprintf("attach=%v stage=%v split=%v", cfg.Attach, cfg.Stage, cfg.Split), func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
				c, layers := newCaller(t, m, cfg), 2
				if cfg.Attach {
					c.ok(c.attach(), c.attach())
				}
				if cfg.Stage {
					c.ok(c.stage(), c.stage())
					layers++
				}
				reader := c.second()
				reader.readOnly = true
				c.attributes["csi.storage.k8s.io/pod.name"] = "web"
				c.ok(c.publish(), c.publish(), reader.publish(), m.WriteFile(filepath.Join(c.target, "f"), []byte("hello")))
				require.Equal(t, layers, c.mounts())
				data, err := m.ReadFile(filepath.Join(reader.target, "f"))
				require.NoError(t, err)
				require.Equal(t, "hello", string(data))
				require.ErrorIs(t, m.WriteFile(filepath.Join(reader.target, "f"), nil), syscall.EROFS)

				c.ok(c.unpublish(), c.unpublish(), reader.unpublish())
				if cfg.Stage {
					c.ok(c.unstage(), c.unstage())
					require.DirExists(t, c.staging)
				}
				if cfg.Attach {
					c.ok(c.detach(), c.detach())
				}
				require.Zero(t, c.mounts())
				require.NoDirExists(t, c.target)
				require.FileExists(t, filepath.Join(c.d.DataDir("data"), "f"))
			})
		})
	}
}

func TestLostMountsAreNoBreach(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		c := newCaller(t, m, full)
		c.up(3)
		c.ok(m.Reboot(), c.stage(), c.publish())
		require.Equal(t, 2, c.mounts())

		c.ok(mount.UnmountAll(c.ctx, m, c.target), c.publish())
		require.Equal(t, 2, c.mounts())

		c.ok(mount.UnmountAll(c.ctx, m, c.staging))
		c.gets(codes.FailedPrecondition, c.second().publish())
		c.ok(c.stage(), c.second().publish())
		require.Equal(t, c.inspect(c.d.DataDir("data")).FileID, c.inspect(c.second().target).FileID)

		c.ok(m.Reboot(), c.unstage(), c.stage(), c.publish(), m.Reboot(), c.detach())
	})
}

func TestUndoingWhatWasNeverDoneHarmsNothing(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		c := newCaller(t, m, full)
		c.ok(c.unpublish(), c.unstage(), c.detach())
		c.up(3)
		other := c.volume("other")
		other.staging, other.target = c.staging, c.target
		c.ok(other.unpublish(), other.unstage(), c.second().unpublish())
		require.Equal(t, 2, c.mounts())
	})
}

func TestRefusalsThatAreNoBreach(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		c := newCaller(t, m, csitest.Config{Attach: true, Stage: true, SingleTarget: true, PublishReadOnly: true})
		c.up(3)
		c.gets(codes.FailedPrecondition, c.second().publish())

		other := c
		other.readOnly, other.capability = true, mountAs(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)
		c.gets(codes.AlreadyExists, other.publish())
		c.gets(codes.AlreadyExists, other.stage())
		c.gets(codes.AlreadyExists, other.attach())

		other.handle = "unknown"
		for _, err := range []error{other.attach(), other.stage(), other.publish(), other.unpublish(), other.unstage(), other.detach()} {
			c.gets(codes.NotFound, err)
		}

		release, err := m.Hold(c.target)
		require.NoError(t, err)
		c.gets(codes.Internal, c.unpublish())
		release()
		c.ok(c.unpublish(), c.second().publish())
	})
}

func TestReadOnlyFromEverySource(t *testing.T) {
	for name, set := range map[string]func(*caller){
		"attach": func(c *caller) { c.readOnly = true },
		"mode":   func(c *caller) { c.capability = mountAs(csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY) },
		"flag":   func(c *caller) { c.capability.GetMount().MountFlags = []string{"ro"} },
	} {
		c := newCaller(t, mounttest.New(t), csitest.Config{Attach: true, Stage: true, PublishReadOnly: true})
		set(&c)
		c.up(2)
		c.readOnly = false
		c.ok(c.publish())
		assert.True(t, c.inspect(c.target).ReadOnly, name)
	}
}

func TestBlockVolumes(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		if _, err := m.NewDevice(1<<20, false); errors.Is(err, errors.ErrUnsupported) {
			mounttest.Skip(t, err.Error())
		}
		c := newCaller(t, m, full)
		c.block()
		c.up(3)
		reader := c.second()
		reader.readOnly = true
		c.ok(reader.publish(), m.WriteFile(c.target, []byte("raw")))
		require.Equal(t, mount.BlockDevice, c.inspect(reader.target).Kind)
		require.True(t, c.inspect(reader.target).ReadOnly)
		require.Error(t, m.WriteFile(reader.target, []byte("raw")))

		device := c.inspect(c.target).FileID
		c.ok(m.Reboot(), c.stage(), c.publish())
		require.Equal(t, device, c.inspect(c.target).FileID)
		c.ok(c.unpublish(), reader.unpublish(), c.unstage(), c.detach())
		require.NoFileExists(t, c.target)
	})
}

func TestBlockVolumesNeedAMachine(t *testing.T) {
	m := mounttest.New(t)
	c := connect(t, m, csitest.New(t, csitest.Config{Mounter: struct{ mount.Mounter }{m}}))
	c.block()
	require.ErrorContains(t, c.publish(), "mounttest.Machine")
}

func TestNoMountsLeavesTheDiskAlone(t *testing.T) {
	m := mounttest.New(t)
	defer m.Fail(mounttest.Fault{})()
	c := newCaller(t, m, csitest.Config{Attach: true, Stage: true, NoMounts: true})
	c.staging += "-missing"
	c.up(3)
	require.NoDirExists(t, c.target)
	require.NoDirExists(t, c.d.DataDir("data"))
	c.ok(c.unpublish(), c.unstage(), c.detach())
}

func TestRestartKeepsStateAndChangesCapabilities(t *testing.T) {
	c := newCaller(t, mounttest.New(t), full)
	advertised := func() string {
		node, err := c.node.NodeGetCapabilities(c.ctx, &csi.NodeGetCapabilitiesRequest{})
		require.NoError(t, err)
		controller, err := c.controller.ControllerGetCapabilities(c.ctx, &csi.ControllerGetCapabilitiesRequest{})
		require.NoError(t, err)
		var names []string
		for _, capability := range node.GetCapabilities() {
			names = append(names, capability.GetRpc().GetType().String())
		}
		for _, capability := range controller.GetCapabilities() {
			names = append(names, capability.GetRpc().GetType().String())
		}
		return strings.Join(names, " ")
	}
	require.Equal(t, "STAGE_UNSTAGE_VOLUME PUBLISH_UNPUBLISH_VOLUME", advertised())
	c.up(2)
	c.d.Stop()
	c.gets(codes.Unavailable, c.publish())
	c.ok(c.d.RestartWith(func(cfg *csitest.Config) { cfg.MultiWriter, cfg.PublishReadOnly, cfg.Split = true, true, true }))
	c.redial()
	require.Equal(t, "STAGE_UNSTAGE_VOLUME SINGLE_NODE_MULTI_WRITER PUBLISH_UNPUBLISH_VOLUME PUBLISH_READONLY SINGLE_NODE_MULTI_WRITER", advertised())
	c.ok(c.publish())

	_, err := csi.NewControllerClient(dial(t, c.d.Endpoint())).ControllerGetCapabilities(c.ctx, &csi.ControllerGetCapabilitiesRequest{})
	c.gets(codes.Unimplemented, err)
}

func TestIdentity(t *testing.T) {
	for _, nodeOnly := range []bool{false, true} {
		d := csitest.New(t, csitest.Config{Name: "a.example", NodeID: "n1", NodeOnly: nodeOnly})
		conn := dial(t, d.Endpoint())
		identity := csi.NewIdentityClient(conn)
		info, err1 := identity.GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
		services, err2 := identity.GetPluginCapabilities(t.Context(), &csi.GetPluginCapabilitiesRequest{})
		probe, err3 := identity.Probe(t.Context(), &csi.ProbeRequest{})
		node, err4 := csi.NewNodeClient(conn).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
		require.NoError(t, errors.Join(err1, err2, err3, err4))
		assert.Equal(t, "a.example", info.GetName())
		assert.Equal(t, nodeOnly, len(services.GetCapabilities()) == 0)
		assert.True(t, probe.GetReady().GetValue())
		assert.Equal(t, "n1", node.GetNodeId())
		assert.Equal(t, 1, d.Count("Probe"))
		assert.Empty(t, d.Calls())
	}
}

func TestAnyHandleStaysInsideDir(t *testing.T) {
	d := csitest.New(t, csitest.Config{Attributes: map[string]string{"tier": "fast"}})
	for _, handle := range []string{"../up", "a/b\n", strings.Repeat("é", 2000)} {
		d.AddVolume(handle).Attributes["tier"] = "changed by the caller"
		spec := d.AddVolume(handle)
		require.NoError(t, spec.Validate())
		assert.Equal(t, map[string]string{"tier": "fast"}, spec.Attributes)
		assert.Equal(t, filepath.Dir(d.DataDir("plain")), filepath.Dir(d.DataDir(handle)))
		assert.DirExists(t, d.DataDir(handle))
	}
	require.NoError(t, d.Close())
	assert.NoDirExists(t, filepath.Dir(filepath.Dir(d.DataDir("plain"))))
	assert.ErrorContains(t, d.Restart(), "closed")
}

func TestStartInAGivenDir(t *testing.T) {
	dir := mounttest.New(t).Dir()
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "csi.sock")})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())

	d := csitest.New(t, csitest.Config{Dir: dir})
	d.AddVolume("kept")
	for cause, cfg := range map[string]csitest.Config{
		"another driver": {Dir: dir},
		"shorter Dir":    {Dir: filepath.Join(dir, strings.Repeat("x", 100))},
		"set only one":   {NodeOnly: true, Split: true},
	} {
		_, err := csitest.Start(cfg)
		assert.ErrorContains(t, err, cause)
	}
	require.NoError(t, d.Close())
	assert.DirExists(t, d.DataDir("kept"))
	_, err = os.Lstat(filepath.Join(dir, "csi.sock"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestVolumesDoNotWaitForEachOther(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		base := newCaller(t, m, full)
		var gates []*csitest.Gate
		var wg sync.WaitGroup
		for range 64 {
			gates = append(gates, base.d.Hold("NodePublishVolume"))
		}
		for i := range gates {
			c := base.volume(strconv.Itoa(i))
			wg.Go(func() {
				assert.NoError(t, c.attach())
				assert.NoError(t, errors.Join(c.stage(), c.publish(), c.unpublish(), c.unstage(), c.detach()))
			})
		}
		for _, gate := range gates {
			<-gate.Arrived()
		}
		for _, gate := range gates {
			gate.Release()
		}
		wg.Wait()
		require.Len(t, base.d.Calls(), 64*6)
		require.Zero(t, base.mounts())
	})
}
