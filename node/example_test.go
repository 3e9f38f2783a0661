package node_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume/emptydir"
)

func ExampleNewClient() {
	ctx := context.Background()
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	client := node.NewClient(node.Config{Config: manager.Config{
		Root:    root,
		Mounter: mounttest.NewAt(root), // leave out for real mounts
	}})

	// Each call goes through the root's agent, or else opens the root itself.
	_, err = client.Acquire(ctx, node.AcquireRequest{Workload: "web-1", Name: "cache", Spec: emptydir.Spec(emptydir.Options{})})
	if err != nil {
		log.Fatal(err)
	}
	status, err := client.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Volumes[0].Driver, status.Volumes[0].State)

	if _, err := client.Release(ctx, node.ReleaseRequest{Workload: "web-1"}); err != nil {
		log.Fatal(err)
	}
	_ = os.RemoveAll(root)
	// Output: volkit/emptydir ready
}

func ExampleNode_Serve() {
	ctx, stop := context.WithCancel(context.Background())
	root, err := os.MkdirTemp("", "volkit")
	if err != nil {
		log.Fatal(err)
	}
	cfg := node.Config{Config: manager.Config{
		Root:    root,
		Mounter: mounttest.NewAt(root), // leave out for real mounts
	}}
	n, err := node.Open(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}

	// This could be any other process of the same user.
	elsewhere := func() {
		defer stop()
		client := node.NewClient(cfg)
		events, err := client.Events(ctx)
		if err != nil {
			log.Fatal(err)
		}
		_, err = client.Acquire(ctx, node.AcquireRequest{Workload: "web-1", Name: "cache", Spec: emptydir.Spec(emptydir.Options{})})
		if err != nil {
			log.Fatal(err)
		}
		e := <-events
		fmt.Println(e.Workload, e.Kind, e.Name)
	}
	if err := n.Serve(ctx, node.AgentConfig{Ready: func(string) { go elsewhere() }}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("still held:", len(n.Manager().Status().Volumes))
	_, _ = n.Close(), os.RemoveAll(root)
	// Output:
	// web-1 acquired cache
	// still held: 1
}
