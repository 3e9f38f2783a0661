//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// newSpec describes a container with no network, capability or volume. In place of an image it borrows the host's programs.
func newSpec(command []string) *specs.Spec {
	spec := &specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{
			Args: command, Cwd: "/", Env: []string{"PATH=/usr/bin:/bin"},
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true,
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			},
			ReadonlyPaths: []string{"/proc/sys", "/proc/sysrq-trigger"},
			// Deny every device. The runtime allows /dev/null and its like.
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Access: "rwm"}}},
		},
	}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: dir, Type: "bind", Source: dir, Options: []string{"bind", "ro"}})
		}
	}
	return spec
}

// runc writes a bundle, and returns the command that runs it to its end.
func runc(ctx context.Context, bundle string, spec *specs.Spec) (*exec.Cmd, error) {
	if err := os.MkdirAll(filepath.Join(bundle, spec.Root.Path), 0o755); err != nil {
		return nil, err
	}
	config, err := json.MarshalIndent(spec, "", "  ")
	if err != nil {
		return nil, err
	}
	state, id := filepath.Join(bundle, "state"), "volkit-"+rand.Text()
	cmd := exec.CommandContext(ctx, "runc", "--root", state, "run", "--bundle", bundle, id)
	// Killing runc would leave the container running on volumes that are about to be released.
	cmd.Cancel = func() error { return exec.Command("runc", "--root", state, "kill", id, "KILL").Run() }
	return cmd, os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600)
}
