package launch

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/moby/sys/capability"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/node"
)

// installedEngines returns those that could run an image, in order of preference. wanted may be empty.
func installedEngines(wanted string) ([]string, error) {
	known := []string{"podman", "docker"}
	if wanted != "" && !slices.Contains(known, wanted) {
		return nil, verdict.Invalidf("the engine is podman or docker, not %.64q", wanted)
	}
	engines := slices.DeleteFunc(known, func(engine string) bool {
		_, err := exec.LookPath(engine)
		return err != nil || wanted != "" && engine != wanted
	})
	if len(engines) == 0 {
		return nil, verdict.Refusef(errors.ErrUnsupported, "a driver's image needs %s: install that, or give the driver's program", cmp.Or(wanted, "podman or docker"))
	}
	return engines, nil
}

// chooseEngine takes one that has the image, or else leaves the first to pull it.
func chooseEngine(ctx context.Context, p node.AddedProcess) (string, error) {
	engines, err := installedEngines(p.Engine)
	if err != nil {
		return "", err
	}
	for _, engine := range engines {
		if exec.CommandContext(ctx, engine, "image", "inspect", p.Image).Run() == nil { //nolint:gosec // The name starts with no dash.
			return engine, nil
		}
	}
	return engines[0], nil
}

func execContainer(ctx context.Context, p node.AddedProcess, environment []string) error {
	if strings.Contains(p.Root, ":") {
		return verdict.Invalidf(`the engines cannot mount a root that has ":" in its path: use another, or the driver's program`)
	}
	if err := checkShared(ctx, p.Root); err != nil {
		return err
	}
	engine, err := chooseEngine(ctx, p)
	if err != nil {
		return err
	}
	// A container outlives a client that was killed, and nothing would then supervise it.
	name := instance(p.Root, p.Name, p.Role)
	_ = exec.CommandContext(ctx, engine, "rm", "--force", name).Run() //nolint:gosec // The name is ours.
	if err := freeSocket(ctx, p); err != nil {
		return err
	}
	// Not the client's own environment, where PATH or DOCKER_HOST would act on it.
	envFile, err := inheritedFile(strings.Join(environment, "\n") + "\n")
	if err != nil {
		return err
	}
	args := []string{
		engine, "run", "--rm", "--name", name, "--user", "0", "--network", "host", "--pid", "host",
		"--env-file", envFile, "--volume", p.Root + ":" + p.Root + ":rshared", "--volume", "/dev:/dev",
	}
	for _, dir := range []string{"/lib/modules", "/run/udev"} {
		if _, err := os.Stat(dir); err == nil {
			args = append(args, "--volume", dir+":"+dir+":ro")
		}
	}
	return replaceWith(slices.Concat(args, privileges(engine), []string{p.Image}, arguments(p)), nil)
}

// privileges returns the flags for all the rights that the host has. Where that itself lacks a
// capability, as in a container, Docker's --privileged still asks for it, and fails.
func privileges(engine string) []string {
	var lacking []string
	if own, err := capability.NewPid2(0); engine == "docker" && err == nil && own.Load() == nil {
		supported, _ := capability.ListSupported()
		for _, c := range supported {
			if !own.Get(capability.BOUNDING, c) {
				lacking = append(lacking, "--cap-drop="+strings.ToUpper(c.String()))
			}
		}
	}
	if len(lacking) == 0 {
		return []string{"--privileged"}
	}
	return append(lacking, "--cap-add=ALL", "--device-cgroup-rule=a *:* rwm", "--volume=/sys:/sys", "--security-opt=seccomp=unconfined",
		"--security-opt=apparmor=unconfined", "--security-opt=label=disable", "--security-opt=systempaths=unconfined")
}

// checkShared refuses what Podman would accept: a driver whose mounts never reach the host.
func checkShared(ctx context.Context, root string) error {
	mounts, err := mount.New(mount.Config{}).List(ctx, "/")
	if err != nil {
		return err
	}
	beneath := paths.MountOf(root, mounts)
	if !beneath.Shared {
		return verdict.Refusef(errors.ErrUnsupported, "a driver in a container needs the root on a shared mount: run mount --make-rshared %q", beneath.Path)
	}
	return nil
}
