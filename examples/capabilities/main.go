// Capabilities is a console's "may I?" check: which buttons to offer for a storage class, and why not.
// It needs no manager and no privilege, and changes nothing.
//
//	go run ./examples/capabilities                 # every class
//	go run ./examples/capabilities archive expand  # one question; the exit status is the answer
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

var classes = capability.Classes{
	Storage: []capability.StorageClass{
		{Name: "standard", Provisioner: image.Name, AllowVolumeExpansion: true},
		// The same driver, narrowed by policy.
		{Name: "archive", Provisioner: image.Name, Annotations: map[string]string{"storageclass.kubesphere.io/allow-snapshot": "false"}},
		// A driver that this console cannot reach.
		{Name: "remote", Provisioner: "disk.example.com", AllowVolumeExpansion: true},
	},
	Snapshots: []capability.SnapshotClass{{Name: "copies", Driver: image.Name}},
}

// actions are the console's buttons.
var actions = []capability.Feature{capability.Create, capability.Expand, capability.Snapshot}

func main() {
	log.SetFlags(0)
	if err := run(os.Stdout, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, args []string) (err error) {
	// The image plugin wants a directory, but questions never make it create one.
	host := volume.VolumeHost{Dir: filepath.Join(os.TempDir(), "volkit-capabilities")}
	plugins := registry.New()
	defer func() { err = errors.Join(err, plugins.Close()) }()
	if err := plugins.InitPlugins([]volume.VolumePlugin{image.New()}, host); err != nil {
		return err
	}
	catalog, err := capability.NewCatalog(plugins, classes)
	if err != nil {
		return err
	}
	// With a deadline, a driver that hangs costs only its own classes' answers.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	switch len(args) {
	case 0:
		for _, table := range catalog.Tables(ctx) {
			fmt.Fprintln(out, table.Name)
			for _, action := range actions {
				fmt.Fprintf(out, "  %-9s %s\n", action, button(table.Features[action]))
			}
		}
		return nil
	case 2:
		return mayI(ctx, catalog, args[0], args[1])
	}
	return errors.New("usage: capabilities [CLASS FEATURE]")
}

// button says how to draw an action. An unknown is no reason to disable one, unless the driver is away.
func button(answer capability.Answer) string {
	switch {
	case answer.Err() == nil:
		return "enabled"
	case answer.Unreachable:
		return "try later: " + answer.Reason
	}
	return "disabled: " + answer.Reason
}

// mayI guards the request behind a button, by the rule that a manager applies.
func mayI(ctx context.Context, catalog *capability.Catalog, class, action string) error {
	feature, err := capability.ParseFeature(action)
	if err != nil {
		return err
	}
	answer, err := catalog.Can(ctx, class, feature)
	if err != nil {
		return err
	}
	return answer.Err()
}
