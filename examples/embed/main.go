// Embed gives a workload scratch space and takes it back. It needs no privilege.
//
//	go run ./examples/embed /tmp/volkit
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: embed ROOT")
	}
	ctx := context.Background()
	m, err := manager.Open(manager.Config{Root: os.Args[1], Plugins: []volume.VolumePlugin{emptydir.New()}})
	check(err)

	spec := emptydir.Spec(emptydir.Options{})
	mnt, err := m.Acquire(ctx, manager.Request{Workload: "web", Name: "scratch", Spec: spec})
	check(err)
	check(os.WriteFile(filepath.Join(mnt.Path, "hello"), []byte("hello\n"), 0o644))
	fmt.Println(mnt.Path)

	check(m.Release(ctx, "web", "scratch"))
	check(m.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
