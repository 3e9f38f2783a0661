package csi_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Without the manager: find the plugin for a spec, and take the steps by hand.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	// A driver that stages, and prints what it is asked. Its mounts are fake.
	driver, err := csitest.Start(csitest.Config{Stage: true, OnCall: func(c csitest.Call) { fmt.Println(c.Method, c.Handle) }})
	check(err)
	defer func() { check(driver.Close()) }()
	spec := driver.AddVolume("data")

	plugin, err := csi.Dial(ctx, driver.Endpoint())
	check(err)
	defer func() { check(plugin.Close()) }()
	plugins := registry.New()
	check(plugins.InitPlugins([]volume.VolumePlugin{plugin}, volume.VolumeHost{}))
	p, err := plugins.FindDeviceMountablePluginBySpec(ctx, spec)
	check(err)

	// The caller makes the staging directory and the target's parent.
	staging, target := filepath.Join(dir, "staging"), filepath.Join(dir, "target")
	check(os.Mkdir(staging, 0o750))
	check(p.MountDevice(ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: staging}))
	check(p.SetUp(ctx, volume.SetUpRequest{Spec: spec, StagingPath: staging, TargetPath: target}))
	check(p.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: target}))
	check(p.UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: spec, StagingPath: staging}))
	// Output:
	// NodeStageVolume data
	// NodePublishVolume data
	// NodeUnpublishVolume data
	// NodeUnstageVolume data
}

// A split driver, which need not be running yet.
func ExampleNew() {
	plugin := csi.New("disk.example.com", "unix:///run/example/node.sock", csi.WithController("unix:///run/example/controller.sock"))
	spec := csi.Spec("disk.example.com", "vol-0a1b", csi.Options{FSType: "xfs", AccessMode: volume.ReadWriteOncePod})
	fmt.Println(plugin.CanSupport(spec))
	// Output: true
}

// What a class can do is what the driver offers, narrowed by the class.
func ExamplePlugin_Can() {
	ctx := context.Background()
	driver, err := csitest.Start(csitest.Config{Create: true, Snapshots: true, ControllerExpand: true})
	check(err)
	defer func() { check(driver.Close()) }()
	plugin, err := csi.Dial(ctx, driver.Endpoint())
	check(err)
	defer func() { check(plugin.Close()) }()

	fast := capability.StorageClass{Name: "fast", Provisioner: driver.Name()} // does not allow expansion
	nightly := capability.SnapshotClass{Name: "nightly", Driver: driver.Name()}
	for _, f := range []capability.Feature{capability.Snapshot, capability.Clone, capability.Expand, capability.Block} {
		answer, err := plugin.Can(ctx, fast, f, nightly)
		check(err)
		fmt.Println(f, answer.Verdict) // answer.Reason says why
	}
	// Output:
	// snapshot yes
	// clone no
	// expand no
	// block unknown
}
