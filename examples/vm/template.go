//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// prepare returns the template, which it fills with files if there is none yet.
// That gets its name last, so a run that dies halfway leaves none to clone.
func prepare(ctx context.Context, m *manager.Manager, files string) (*volume.Spec, error) {
	template, err := m.Volume("template")
	if !errors.Is(err, volume.ErrNotFound) {
		return template, err
	}
	draft, err := m.Create(ctx, manager.CreateRequest{Name: "draft", Class: "standard", Size: diskSize})
	if err != nil {
		return nil, err
	}
	if err := fill(ctx, m, draft, files); err != nil {
		return nil, err
	}
	if _, err := m.Rename(ctx, manager.KindVolume, "draft", "template"); err != nil {
		return nil, err
	}
	return m.Volume("template")
}

// fill mounts a volume on the host and copies files into it, with their owners and modes.
func fill(ctx context.Context, m *manager.Manager, spec *volume.Spec, files string) (err error) {
	mnt, err := m.Acquire(ctx, manager.Request{Workload: "builder", Name: "root", Spec: spec})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.ReleaseWorkload(context.WithoutCancel(ctx), "builder")) }()
	out, err := exec.CommandContext(ctx, "cp", "-aT", "--", files, mnt.Path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("fill the template: %w: %s", err, out)
	}
	return nil
}
