package prober_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/csi/prober"
	"github.com/volkit/volkit/registry"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "plugins")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	// Give this registry to the manager as Config.Registry.
	plugins := registry.New()
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- plugins.Watch(ctx, prober.New(prober.Config{Dir: dir})) }()

	// A driver comes up later, at ebs/csi.sock.
	driver, err := csitest.Start(csitest.Config{Name: "ebs.example.com", Dir: filepath.Join(dir, "ebs")})
	check(err)
	defer func() { check(driver.Close()) }()
	for len(plugins.Plugins()) == 0 {
		time.Sleep(time.Millisecond)
	}
	fmt.Println(plugins.Plugins()[0].GetPluginName())

	stop()
	check(<-done)
	// Output: ebs.example.com
}

func ExampleFollow() {
	driver, err := csitest.Start(csitest.Config{Name: "ebs.example.com"})
	check(err)
	defer func() { check(driver.Close()) }()

	// With a manager, Back is its registry's Announce.
	ctx, stop := context.WithCancel(context.Background())
	back, done := make(chan string, 1), make(chan error)
	go func() {
		done <- prober.Follow(ctx, prober.FollowConfig{
			Endpoints: func() []string { return []string{driver.Endpoint()} },
			Back: func(name string) {
				select {
				case back <- name:
				default:
				}
			},
		})
	}()

	for len(back) == 0 { // a restart before Follow has begun is none to it
		check(driver.Restart())
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Println(<-back, "is back")

	stop()
	check(<-done)
	// Output: ebs.example.com is back
}
