package volumetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/volumetest"
)

// The suite needs a test to run in: name this function TestConformance.
func ExampleRun() {
	_ = func(t *testing.T) {
		volumetest.Run(t, volumetest.Config{
			New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return emptydir.New() },
			Spec: func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
				return emptydir.Spec(emptydir.Options{Memory: true})
			},
		})
	}
}

func ExampleNewHost() {
	_ = func(t *testing.T) {
		if err := emptydir.New().Init(volumetest.NewHost(t)); err != nil {
			t.Fatal(err)
		}
	}
}

// The reply to MountDevice is lost, so the manager owes its inverse, and Attach's.
func ExampleFake() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	machine := mounttest.NewAt(dir)
	fake := volumetest.NewFake(nil, volumetest.FakeConfig{Attach: true, Stage: true}) // in a test, pass t
	m, err := manager.Open(manager.Config{Root: machine.Dir(), Mounter: machine, Plugins: []volume.VolumePlugin{fake.Plugin()}})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = m.Close() }()

	ctx := context.Background()
	fake.FailAfter("MountDevice", errors.New("connection reset"))
	_, err = m.Acquire(ctx, manager.Request{Workload: "web-1", Name: "data", Spec: fake.Spec("disk-1")})
	fmt.Println("in doubt:", volume.MayHaveHappened(err))
	fmt.Println("release:", m.Release(ctx, "web-1", "data"))
	for _, call := range fake.Calls() {
		fmt.Println(call.Method, call.Err)
	}
	fmt.Println("breaches:", fake.Err())
	// Output:
	// in doubt: true
	// release: <nil>
	// Attach <nil>
	// MountDevice connection reset
	// UnmountDevice <nil>
	// Detach <nil>
	// breaches: <nil>
}
