//go:build linux

// Agent is a node agent in miniature. It runs each command in a tmpfs of its own, and takes that back
// when the process ends. It needs root.
//
//	agent /run/demo 'web=exec sleep 600' 'job=exec sleep 20'
//
// Kill it in any way: the workloads go on, with their mounts. Start it again, with or without the
// commands: it adopts the workloads that live, and releases the volumes of the others.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: agent DIR [NAME=COMMAND]...")
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

// agent's methods run on one goroutine. Otherwise a Prune could begin between a workload's
// Acquire and its process's start, and alive would have to answer true for that time too.
type agent struct {
	volumes   *manager.Manager
	processes processes
}

func run(dir string, workloads []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	m, err := manager.Open(manager.Config{Root: filepath.Join(dir, "root"), Plugins: []volume.VolumePlugin{emptydir.New()}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }() // unmounts nothing
	a := agent{m, processes{filepath.Join(dir, "processes")}}

	// Listen first, to hear what recovery does. Prune before Run, which would mount for the dead too.
	events := m.Events(ctx)
	a.prune(ctx)
	go m.Run(ctx, time.Minute)

	for _, workload := range workloads {
		name, command, ok := strings.Cut(workload, "=")
		if !ok {
			return fmt.Errorf("%q is not NAME=COMMAND", workload)
		}
		if err := a.start(ctx, name, command); err != nil {
			return err
		}
	}
	log.Print("ready")

	// An adopted process is not our child, so nothing tells us of its end.
	tick := time.Tick(time.Second)
	for {
		select {
		case <-tick:
			a.prune(ctx)
		case event, ok := <-events:
			if !ok {
				return nil
			}
			a.handle(ctx, event)
		}
	}
}

// start runs a workload on its volume, unless it is running. After a failure, Prune takes the volume back.
func (a agent) start(ctx context.Context, name, command string) error {
	if alive, err := a.processes.alive(ctx, name); alive || err != nil {
		return err
	}
	spec := emptydir.Spec(emptydir.Options{Memory: true, Size: 16 << 20})
	mnt, err := a.volumes.Acquire(ctx, manager.Request{Workload: name, Name: "scratch", Spec: spec})
	if err != nil {
		return err
	}
	return a.processes.start(name, command, mnt.Path)
}

// prune is both crash recovery and everyday clean-up. What it cannot finish, Run retries.
func (a agent) prune(ctx context.Context) {
	report, err := a.volumes.Prune(ctx, a.processes.alive)
	for _, holder := range report.Released {
		err = errors.Join(err, a.processes.forget(holder.Workload))
	}
	if err != nil {
		log.Print(err)
	}
}

func (a agent) handle(ctx context.Context, event manager.Event) {
	log.Printf("%s %q %s %s", event.Kind, event.Workload, event.Path, event.Error)
	if event.Missed > 0 {
		log.Printf("missed %d events", event.Missed)
	}
	if event.Kind != manager.EventRepaired {
		return
	}
	// The process still has the old mount, so it must start again to see the new one.
	command, err := a.processes.kill(event.Workload)
	if err == nil {
		err = a.start(ctx, event.Workload, command)
	}
	if err != nil {
		log.Printf("restart %q: %v", event.Workload, err)
	}
}
