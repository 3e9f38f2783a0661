package image_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func TestWithoutDisksEverythingIsAClearNo(t *testing.T) {
	p, host := image.New(), volumetest.NewHost(t)
	require.ErrorContains(t, p.Init(volume.VolumeHost{}), "needs a directory")
	require.NoError(t, p.Init(host))
	report, err := volume.Capabilities(t.Context(), p)
	require.NoError(t, err)
	require.Equal(t, capability.No, report.Features[capability.Create].Verdict)
	require.Contains(t, report.Features[capability.Create].Reason, "Linux")
	first, _ := p.Capabilities(t.Context())
	again, _ := p.Capabilities(t.Context())
	require.Same(t, first, again)

	_, err = p.CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: "v", Spec: image.Spec("", image.Options{})})
	require.ErrorIs(t, err, mount.ErrNoDisks)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.False(t, volume.MayHaveHappened(err))
	require.NoDirExists(t, host.Dir)
}

func TestImpossibleRequestsAreRefused(t *testing.T) {
	type request = volume.CreateVolumeRequest
	for name, spoil := range map[string]func(*request){
		"no name":     func(r *request) { r.Name = "" },
		"no spec":     func(r *request) { r.Spec = nil },
		"driver":      func(r *request) { r.Spec.Driver = "other" },
		"many nodes":  func(r *request) { r.Spec.AccessMode = volume.ReadWriteMany },
		"inline":      func(r *request) { r.Spec.Ephemeral = true },
		"filesystem":  func(r *request) { r.Spec.FSType = "-f" },
		"attribute":   func(r *request) { r.Spec.Attributes = map[string]string{"path": "x"} },
		"parameter":   func(r *request) { r.Parameters = map[string]string{"iops": "1"} },
		"huge":        func(r *request) { r.Spec.Capacity = 1<<63 - 1 },
		"two sources": func(r *request) { r.Source = volume.Source{Snapshot: "a", Volume: "b"} },
	} {
		req := request{Name: "v", Spec: image.Spec("", image.Options{})}
		spoil(&req)
		_, err := image.New().CreateVolume(t.Context(), req)
		require.ErrorIs(t, err, volume.ErrInvalid, name)
	}
}
