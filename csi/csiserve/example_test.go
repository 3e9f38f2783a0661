package csiserve_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/csi/csiserve"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

func ExampleServe() {
	dir, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	err := csiserve.Serve(ctx, csiserve.Config{
		Plugin:        image.New(),
		Endpoint:      "unix://" + filepath.Join(dir, "csi.sock"),
		Host:          volume.VolumeHost{NodeName: "node-1", Dir: filepath.Join(dir, "state")},
		NodeLocal:     true,
		AttachOnStage: true,
		Ready: func(name string) {
			fmt.Println("serving", name)
			stop() // a real driver runs until it gets a signal
		},
	})
	fmt.Println(err)
	// Output:
	// serving image.volkit
	// <nil>
}
