package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/manager/metrics"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestValues(t *testing.T) {
	machine, plugin := mounttest.New(t), volumetest.NewFake(t, volumetest.FakeConfig{Name: "fake"})
	m, err := manager.Open(manager.Config{Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Plugins: []volume.VolumePlugin{plugin.Plugin()}})
	require.NoError(t, err)
	defer func() { _ = m.Close() }()
	gauges := prometheus.NewPedanticRegistry()
	gauges.MustRegister(metrics.New(m))
	acquire := func(handle string) (manager.Mount, error) {
		return m.Acquire(t.Context(), manager.Request{Workload: handle, Name: "data", Spec: &volume.Spec{Driver: "fake", Handle: handle}})
	}

	a, err := acquire("a")
	require.NoError(t, err)
	require.NoError(t, mount.UnmountAll(t.Context(), machine, a.Path))
	_, err = acquire("a")
	require.NoError(t, err)
	for _, handle := range []string{"b", "c"} {
		_, err = acquire(handle)
		require.NoError(t, err)
	}
	plugin.FailBefore("SetUp", errors.New("lost"))
	_, err = acquire("d")
	require.Error(t, err)
	plugin.FailBefore("TearDown", volume.Refuse(errors.New("never")))
	require.Error(t, m.Release(t.Context(), "c", "data"))

	families, err := gauges.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			key := family.GetName()
			for _, label := range metric.GetLabel() {
				key += " " + label.GetValue()
			}
			got[key] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount())
		}
	}
	assert.Equal(t, map[string]float64{
		"volkit_calls_total fake ok publish": 4, "volkit_call_duration_seconds fake ok publish": 4,
		"volkit_calls_total fake unknown publish": 1, "volkit_call_duration_seconds fake unknown publish": 1,
		"volkit_calls_total fake failed unpublish": 1, "volkit_call_duration_seconds fake failed unpublish": 1,
		"volkit_volumes fake ready": 2, "volkit_volumes fake releasing": 1, "volkit_volumes fake acquiring": 1,
		"volkit_volumes_stuck fake": 1, "volkit_repairs_total fake": 1,
	}, got)
}

func TestAStuckCreateIsCounted(t *testing.T) {
	machine, plugin := mounttest.New(t), volumetest.NewFake(t, volumetest.FakeConfig{Name: "fake", Create: true})
	m, err := manager.Open(manager.Config{
		Root: filepath.Join(machine.Dir(), "root"), Mounter: machine, Plugins: []volume.VolumePlugin{plugin.Plugin()},
		Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "std", Provisioner: "fake"}}},
	})
	require.NoError(t, err)
	defer func() { _ = m.Close() }()
	for range 3 {
		plugin.FailBefore("CreateVolume", errors.New("lost"))
		_, err = m.Create(t.Context(), manager.CreateRequest{Name: "data", Class: "std", Size: 1})
		require.Error(t, err)
	}
	gauges := prometheus.NewPedanticRegistry()
	gauges.MustRegister(metrics.New(m))
	families, err := gauges.Gather()
	require.NoError(t, err)
	stuck := families[len(families)-1]
	assert.Equal(t, "volkit_volumes_stuck", stuck.GetName())
	assert.EqualValues(t, 1, stuck.GetMetric()[0].GetGauge().GetValue())
}

func ExampleNew() {
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	m, err := manager.Open(manager.Config{Root: root, Plugins: []volume.VolumePlugin{emptydir.New()}, Mounter: mounttest.NewAt(root)})
	if err != nil {
		log.Fatal(err)
	}
	gauges := prometheus.NewRegistry() // or the one that your program serves already
	gauges.MustRegister(metrics.New(m))

	_, err = m.Acquire(context.Background(), manager.Request{Workload: "web-1", Name: "cache", Spec: emptydir.Spec(emptydir.Options{})})
	if err != nil {
		log.Fatal(err)
	}
	families, err := gauges.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	_, _ = m.Close(), os.RemoveAll(root)
	// Output:
	// volkit_call_duration_seconds
	// volkit_calls_total
	// volkit_volumes
	// volkit_volumes_stuck
}
