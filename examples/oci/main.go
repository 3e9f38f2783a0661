//go:build linux

// Oci runs a command under runc, on volumes that it keeps in a directory. It needs root, runc and e2fsprogs.
//
//	oci /var/tmp/demo sh -c 'date >>/data/log; cat /view/log; ls -l /dev/xvd*'
//
// The part to copy is addVolume, which turns an acquired volume into a runtime spec's mount or device.
// The spec is left in DIR/bundle/config.json.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const workload = "demo"

// uses is what the container asks for.
var uses = []struct {
	volume, dest    string
	block, readOnly bool
}{
	{volume: "files", dest: "/data"},
	{volume: "files", dest: "/view", readOnly: true},
	{volume: "disk", dest: "/dev/xvda", block: true},
	{volume: "seed", dest: "/dev/xvdb", block: true, readOnly: true},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: oci DIR COMMAND [ARG]...")
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(dir string, command []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	spec := newSpec(command)
	return withVolumes(ctx, filepath.Join(dir, "root"), spec, func() error {
		cmd, err := runc(ctx, filepath.Join(dir, "bundle"), spec)
		if err != nil {
			return err
		}
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return cmd.Run()
	})
}

// withVolumes adds the volumes to spec, and holds them while container runs.
func withVolumes(ctx context.Context, root string, spec *specs.Spec, container func() error) (err error) {
	m, err := manager.Open(manager.Config{
		Root:    root,
		Plugins: []volume.VolumePlugin{image.New()},
		Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "standard", Provisioner: image.Name}}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.ReleaseWorkload(context.WithoutCancel(ctx), workload), m.Close()) }()

	for _, use := range uses {
		// A repeated Create returns the same volume, so the data lasts from run to run.
		vol, err := m.Create(ctx, manager.CreateRequest{Name: use.volume, Class: "standard", Size: 16 << 20, Block: use.block})
		if err != nil {
			return err
		}
		mnt, err := m.Acquire(ctx, manager.Request{Workload: workload, Name: use.dest, Spec: vol, ReadOnly: use.readOnly})
		if err != nil {
			return err
		}
		if err := addVolume(spec, use.dest, mnt); err != nil {
			return err
		}
	}
	return container()
}
