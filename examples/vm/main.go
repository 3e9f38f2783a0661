//go:build linux

// Vm gives a guest a disk of its own, cloned from a template that is filled on the host. The command
// stands for the virtual machine monitor: it runs as nobody, and finds the disk open as descriptor 3.
// It needs root and e2fsprogs.
//
//	vm /var/tmp/demo ./rootfs guest-1 sh -c 'id; wc -c <&3'
//
// QEMU takes such a descriptor as "-add-fd fd=3,set=1 -drive file=/dev/fdset/1,format=raw,auto-read-only=off".
// The template is filled once, and a guest keeps its disk from run to run.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const (
	nobody   = 65534
	diskSize = 256 << 20
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: vm ROOT FILES GUEST COMMAND [ARG]...")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		log.Fatal(err)
	}
}

func run(root, files, guest string, command []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	m, err := manager.Open(manager.Config{
		Root:    root,
		Plugins: []volume.VolumePlugin{image.New()},
		Classes: capability.Classes{Storage: []capability.StorageClass{{Name: "standard", Provisioner: image.Name}}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()

	template, err := prepare(ctx, m, files)
	if err != nil {
		return err
	}
	workload := "guest/" + guest
	disk, err := m.Create(ctx, manager.CreateRequest{Name: workload, FromVolume: template})
	if err != nil {
		return err
	}
	// The clone is a filesystem volume. Raw asks for its device, and keeps the host from mounting it meanwhile.
	mnt, err := m.Acquire(ctx, manager.Request{Workload: workload, Name: "vda", Spec: image.Raw(disk)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.ReleaseWorkload(context.WithoutCancel(ctx), workload)) }()
	return boot(ctx, mnt.Path, command)
}

// boot runs the monitor with no privilege. It gets an open file, not a path: a change of the
// device's owner would outlast the volume, and pass to whichever got that device next.
func boot(ctx context.Context, device string, command []string) error {
	disk, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.ExtraFiles = []*os.File{disk}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	err = cmd.Run()
	return errors.Join(err, disk.Close())
}
