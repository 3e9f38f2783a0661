package node

import (
	"fmt"
	"slices"

	"github.com/volkit/volkit/internal/engine"
	"github.com/volkit/volkit/internal/obstacle"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

const stopContainer = "a container uses it: stop that first"

// containerWorkloads returns those of package docker that Prune must spare. While that runs
// it alone releases them, as only it knows of a container that is about to start.
func (c *call) containerWorkloads() (func(workload string) bool, error) {
	if !slices.ContainsFunc(c.workloads(), engine.IsWorkload) || engine.IsClaimed(c.n.cfg.Root) {
		return engine.IsWorkload, nil
	}
	holders, err := c.usedByContainers(engine.IsWorkload)
	if err != nil {
		return engine.IsWorkload, fmt.Errorf("keeping the containers' volumes, as there is no telling which are in use: %w", err)
	}
	used := map[string]bool{}
	for _, h := range holders {
		used[h.Workload] = true
	}
	return func(workload string) bool { return used[workload] }, nil
}

// usedByContainers returns those holders of the chosen workloads that the kernel shows in use.
func (c *call) usedByContainers(chosen func(workload string) bool) ([]manager.Holder, error) {
	uses, err := engine.Look(c.n.cfg.Root)
	if err != nil {
		return nil, err
	}
	var used []manager.Holder
	for _, v := range c.m.Status().Volumes {
		for _, h := range v.Holders {
			if chosen(h.Workload) && uses.Touched(h.Path) {
				used = append(used, manager.Holder{Workload: h.Workload, Name: h.Name})
			}
		}
	}
	return used, nil
}

// inContainer reports whether a holder or, with no name, any holder of the workload is an engine's, and in use.
func (c *call) inContainer(workload, name string) (bool, error) {
	if !engine.IsWorkload(workload) {
		return false, nil
	}
	used, err := c.usedByContainers(func(other string) bool { return other == workload })
	return slices.ContainsFunc(used, func(h manager.Holder) bool { return name == "" || h.Name == name }), err
}

// checkNoContainer refuses a release under a container. The unmount would succeed, as the container has a bind of its own.
func (c *call) checkNoContainer(req ReleaseRequest) error {
	if req.Force {
		return nil
	}
	used, err := c.inContainer(req.Workload, req.Name)
	switch {
	case err != nil:
		return verdict.Refusef(volume.ErrConflict, "cannot tell whether a container uses the volume of %q (%v): make sure that none does, and force the release", req.Workload, err)
	case used:
		return verdict.Refusef(volume.ErrConflict, "workload %q holds its volume for Docker or Podman, and %s", req.Workload, stopContainer)
	}
	return nil
}

// checkEnginesAllowRename refuses to change what a name means while an engine holds a volume by it.
// Docker would shadow a name that has gone with an empty local volume.
func (c *call) checkEnginesAllowRename(from, to string) error {
	if c.exists(manager.KindVolume, to) { // nothing changes, or the manager refuses
		return nil
	}
	details, err := c.m.Inspect(manager.KindVolume, from)
	if err != nil {
		return err
	}
	for _, h := range c.m.Holders("") {
		if engine.IsWorkload(h.Workload) && (h.Name == to || slices.Contains(details.Holders, h)) {
			holder := obstacle.HolderError{Workload: h.Workload, Name: h.Name, Why: fmt.Sprintf("has a volume that Docker or Podman knows as %q", h.Name)}
			return verdict.Refusef(volume.ErrConflict, "%w", holder)
		}
	}
	return nil
}
