// Quickstart gives one volume to two workloads, restarts the manager, and takes the volume back.
//
//	go run ./examples/quickstart                                     # on an embedded driver
//	go run ./examples/quickstart -csi unix:///run/x.sock -handle ID  # on yours
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

func main() {
	log.SetFlags(0)
	if err := withSandbox(run); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s *sandbox) (err error) {
	driver, err := csi.Dial(ctx, s.endpoint)
	if err != nil {
		return err
	}
	config := manager.Config{
		Root:    s.root,
		Plugins: []volume.VolumePlugin{driver},
		Mounter: s.mounter, // leave these two out for the kernel's mounter and no logs
		Logger:  s.logger,
	}
	m, err := manager.Open(config)
	if err != nil {
		return err
	}
	defer func() {
		if m == nil {
			return
		}
		for _, workload := range []string{"writer", "reader"} {
			fmt.Println("release", workload)
			err = errors.Join(err, m.Release(context.WithoutCancel(ctx), workload, "data"))
		}
		err = errors.Join(err, m.Close())
	}()

	spec := &volume.Spec{Driver: driver.GetPluginName(), Handle: s.handle}
	fmt.Println("acquire for writer")
	writer, err := m.Acquire(ctx, manager.Request{Workload: "writer", Name: "data", Spec: spec})
	if err != nil {
		return err
	}
	fmt.Println("acquire for reader, read-only")
	reader, err := m.Acquire(ctx, manager.Request{Workload: "reader", Name: "data", Spec: spec, ReadOnly: true})
	if err != nil {
		return err
	}

	file := fmt.Sprintf("volkit-quickstart-%d", os.Getpid())
	if err := s.writeFile(filepath.Join(writer.Path, file), []byte("hello")); err != nil {
		return err
	}
	text, err := s.readFile(filepath.Join(reader.Path, file))
	denied := s.writeFile(filepath.Join(reader.Path, file), nil)
	if err := errors.Join(err, s.remove(filepath.Join(writer.Path, file))); err != nil {
		return err
	}
	if denied == nil {
		return errors.New("the read-only holder could write")
	}
	fmt.Printf("reader reads %q, and cannot write: %v\n", text, errors.Unwrap(denied))

	fmt.Println("close and reopen the manager")
	if err := m.Close(); err != nil {
		return err
	}
	if m, err = manager.Open(config); err != nil {
		return err
	}
	fmt.Println("it remembers", len(m.Status().Volumes[0].Holders), "holders")
	return nil
}
