package manager_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func Example() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	m, err := manager.Open(manager.Config{
		Root:    root,
		Plugins: []volume.VolumePlugin{emptydir.New()},
		Mounter: mounttest.NewAt(root), // leave out for real mounts
	})
	if err != nil {
		log.Fatal(err)
	}

	mnt, err := m.Acquire(ctx, manager.Request{Workload: "web-1", Name: "cache", Spec: emptydir.Spec(emptydir.Options{})})
	if err != nil {
		log.Fatal(err)
	}
	_, err = os.Stat(mnt.Path) // give this path to the workload
	fmt.Println("acquired:", err == nil)

	if err := m.ReleaseWorkload(ctx, "web-1"); err != nil {
		log.Fatal(err)
	}
	fmt.Println("volumes left:", len(m.Status().Volumes))
	_, _ = m.Close(), os.RemoveAll(root)
	// Output:
	// acquired: true
	// volumes left: 0
}
