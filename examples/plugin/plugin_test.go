package plugin_test

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/volkit/volkit/examples/plugin"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

var suite = volumetest.Config{
	New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &plugin.Plugin{} },
	Spec: func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
		return plugin.Spec(strings.ToLower(rand.Text()))
	},
}

func TestConformance(t *testing.T) { volumetest.Run(t, suite) }

func TestConformanceOnRealMounts(t *testing.T) {
	onKernel := suite
	onKernel.Machine = mounttest.Kernel
	volumetest.Run(t, onKernel)
}

func TestAHandleCannotLeaveTheDirectory(t *testing.T) {
	p := &plugin.Plugin{}
	if err := p.Init(volumetest.NewHost(t)); err != nil {
		t.Fatal(err)
	}
	err := p.SetUp(t.Context(), volume.SetUpRequest{Spec: plugin.Spec("../up"), TargetPath: filepath.Join(t.TempDir(), "target")})
	if !errors.Is(err, volume.ErrInvalid) || volume.MayHaveHappened(err) {
		t.Fatalf("got %v, want a refusal", err)
	}
}

func TestMountOptionsAreRefused(t *testing.T) {
	p := &plugin.Plugin{}
	if err := p.Init(volumetest.NewHost(t)); err != nil {
		t.Fatal(err)
	}
	spec := plugin.Spec("data")
	spec.MountOptions = []string{"noexec"}
	err := p.SetUp(t.Context(), volume.SetUpRequest{Spec: spec, TargetPath: filepath.Join(t.TempDir(), "target")})
	if !errors.Is(err, volume.ErrInvalid) || volume.MayHaveHappened(err) {
		t.Fatalf("got %v, want a refusal", err)
	}
}
