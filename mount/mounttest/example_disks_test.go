package mounttest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// stage is a block plugin's staging step. It formats a device only if that is blank.
func stage(ctx context.Context, disks mount.Disks, device, path string) error {
	content, err := disks.Examine(ctx, device)
	if err != nil {
		return err
	}
	if content.Blank {
		if err := disks.Format(ctx, mount.FormatRequest{Device: device, FSType: "ext4"}); err != nil {
			return err
		}
	}
	return mount.EnsureMount(ctx, disks, mount.MountRequest{Source: device, Target: path, FSType: "ext4", Options: []string{"noatime", "discard"}})
}

func ExampleFake_WithDisks() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	machine := mounttest.NewAt(dir).WithDisks() // in a test: mounttest.New(t).WithDisks()
	device, err := machine.NewDevice(16<<20, false)
	check(err)

	path := filepath.Join(machine.Dir(), "staging")
	check(stage(context.Background(), machine, device, path))
	check(machine.Reboot())
	check(stage(context.Background(), machine, device, path))

	options, err := machine.Options(path)
	check(err)
	fmt.Println("formats:", machine.Count(mounttest.OpFormat))
	fmt.Println("options:", options)
	// Output:
	// formats: 1
	// options: [rw noatime discard]
}
