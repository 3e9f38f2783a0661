package manager_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/volumetest"
)

// An agent that starts again releases the volumes of the workloads that ended while it was away.
func ExampleManager_Prune() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	config := manager.Config{Root: root, Plugins: []volume.VolumePlugin{emptydir.New()}, Mounter: mounttest.NewAt(root)}
	m, err := manager.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	for _, workload := range []string{"web", "job"} {
		if _, err := m.Acquire(ctx, manager.Request{Workload: workload, Name: "tmp", Spec: emptydir.Spec(emptydir.Options{})}); err != nil {
			log.Fatal(err)
		}
	}
	_ = m.Close()

	if m, err = manager.Open(config); err != nil {
		log.Fatal(err)
	}
	report, err := m.Prune(ctx, func(_ context.Context, workload string) (bool, error) { return workload == "web", nil })
	fmt.Println(report.Released, err)
	_, _ = m.Close(), os.RemoveAll(root)
	// Output: [job/tmp] <nil>
}

// The plugin can grow volumes, but the class does not allow it.
func ExampleManager_Create() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	plugin := volumetest.NewFake(nil, volumetest.FakeConfig{Create: true, Expand: true}).Plugin()
	m, err := manager.Open(manager.Config{
		Root: root, Plugins: []volume.VolumePlugin{plugin}, Mounter: mounttest.NewAt(root),
		Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "fixed", Provisioner: plugin.GetPluginName()}}},
	})
	if err != nil {
		log.Fatal(err)
	}

	spec, err := m.Create(ctx, manager.CreateRequest{Name: "data", Class: "fixed", Size: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Driver, spec.Capacity) // give this spec to Acquire
	fmt.Println(m.Catalog().Can(ctx, spec.Class, capability.Expand))
	fmt.Println(m.Delete(ctx, "data"))
	_, _ = m.Close(), os.RemoveAll(root)
	// Output:
	// volkit/fake 1048576
	// no: class "fixed" does not allow expansion: set allowVolumeExpansion: true on it, if its driver can expand <nil>
	// <nil>
}
