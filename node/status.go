package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// Status is manager.Status, checked against the kernel, with usage and advice.
type Status struct {
	Volumes   []VolumeStatus `json:"volumes"`
	Assets    []AssetStatus  `json:"assets,omitempty"`
	Leftovers []string       `json:"leftovers,omitempty"`
}

// VolumeStatus describes a volume that is held, or needs work.
type VolumeStatus struct {
	manager.VolumeStatus
	// Stats is nil if the driver does not tell, or not in time.
	Stats *volume.Stats `json:"stats,omitempty"`
	// Health is set if the driver calls the volume abnormal. That is advice, so it brings no Next.
	Health *volume.Health `json:"health,omitempty"`
	// Next is the command to run about a volume that needs attention.
	Next string `json:"next,omitempty"`
}

// Condition says what is the matter with a volume that needs attention, in words that follow its name.
func (s VolumeStatus) Condition() string {
	if s.State != manager.StateReady {
		return condition(s.State, s.Stuck, s.Waiting)
	}
	for _, h := range s.Holders {
		if h.State != manager.StateReady {
			return fmt.Sprintf("is mounted, but holder %s/%s %s", h.Workload, h.Name, condition(h.State, h.Stuck, h.Waiting))
		}
	}
	switch {
	case s.Growing:
		return "is mounted, but has yet to grow"
	case s.Waiting:
		return "is mounted, but its driver does not answer"
	}
	return "is mounted, but a step has to be repeated"
}

func condition(state manager.State, stuck, waiting bool) string {
	switch {
	case waiting:
		return fmt.Sprintf("is %s, and waiting for its storage", state)
	case stuck && state != manager.StateBroken && state != manager.StateHung && state != manager.StateDamaged:
		return fmt.Sprintf("is stuck %s", state)
	}
	return fmt.Sprintf("is %s", state)
}

const whenBack = "bring back what is unavailable; an agent then goes on by itself, or else run "

// Remedy is Next, after whatever should be tried first. A hung mount comes back with its server, and a release would lose its last writes.
func (s VolumeStatus) Remedy() string {
	switch {
	case s.State == manager.StateHung:
		return "mend the server, and the mount answers again by itself; only to give it up, run " + s.Next
	case s.Waiting:
		return whenBack + s.Next
	case s.State == manager.StateBroken && s.Stuck:
		return "mend the cause, and the agent or a reconcile repairs it; failing that, run " + s.Next
	}
	return s.Next
}

// AssetStatus describes a volume or snapshot that was created here.
type AssetStatus struct {
	manager.Asset
	Next string `json:"next,omitempty"`
}

// Condition is that of VolumeStatus.
func (s AssetStatus) Condition() string { return condition(s.State, s.Stuck, s.Waiting) }

// Remedy is that of VolumeStatus.
func (s AssetStatus) Remedy() string {
	if s.Waiting && s.Next != "" {
		return whenBack + s.Next
	}
	return s.Next
}

// Status repairs nothing, and once it has the root takes a few seconds at most, whatever hangs.
// Like every call that takes the root, it remembers the drivers and settings that it is given.
func (c *Client) Status(ctx context.Context) (Status, error) { return status.send(ctx, c, struct{}{}) }

const (
	statsTimeout = 2 * time.Second
	statsWidth   = 16
)

var status = define("status", reads, func(c *call, ctx context.Context, _ struct{}) (Status, error) {
	s, err := c.audit(ctx)
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	var wg sync.WaitGroup
	slots := make(chan struct{}, statsWidth)
	for i, v := range s.Volumes {
		if ready := slices.IndexFunc(v.Holders, func(h manager.HolderStatus) bool { return h.State == manager.StateReady }); ready >= 0 {
			slots <- struct{}{}
			wg.Go(func() {
				defer func() { <-slots }()
				h := v.Holders[ready]
				if stats, err := c.m.Stats(ctx, h.Workload, h.Name); err == nil {
					s.Volumes[i].Stats = &stats
				}
				if health, err := c.m.Health(ctx, h.Workload, h.Name); err == nil && health.Abnormal {
					s.Volumes[i].Health = &health
				}
			})
		}
	}
	wg.Wait()
	return s, err
})

func (c *call) audit(ctx context.Context) (Status, error) {
	found, err := c.m.Audit(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{Volumes: make([]VolumeStatus, len(found.Volumes)), Leftovers: found.Leftovers}
	for i, v := range found.Volumes {
		s.Volumes[i] = VolumeStatus{VolumeStatus: v, Next: c.nextForVolume(v)}
	}
	for _, a := range found.Assets {
		s.Assets = append(s.Assets, AssetStatus{a, c.nextForAsset(a)})
	}
	return s, nil
}

// commandLine writes a command that works as it stands when pasted. Its names may start with a dash.
func (c *call) commandLine(verb string, names ...string) string {
	words := []string{"volkit"}
	if c.n.cfg.Root != DefaultRoot {
		words = append(words, "--root", shell(c.n.cfg.Root))
	}
	if words = append(words, verb); slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		words = append(words, "--")
	}
	for _, name := range names {
		words = append(words, shell(name))
	}
	return strings.Join(words, " ")
}

func (c *call) nextForVolume(v manager.VolumeStatus) string {
	if v.Error == "" && (v.State == manager.StateReady || v.State == manager.StateAcquiring) {
		return ""
	}
	for _, h := range v.Holders {
		switch {
		case h.Waiting && v.State != manager.StateDamaged: // it mends when the driver is back
		case v.State == manager.StateDamaged, h.State == manager.StateReleasing && h.Stuck:
			return c.commandLine("release --force", h.Workload, h.Name)
		case h.State == manager.StateHung, h.State == manager.StateBroken && h.Stuck, h.State == manager.StateAcquiring && h.Error != "":
			return c.commandLine("release", h.Workload, h.Name)
		}
	}
	if v.Stuck && !v.Waiting {
		return c.commandLine("doctor")
	}
	return c.commandLine("reconcile")
}

func (c *call) nextForAsset(a manager.Asset) string {
	verb := "delete --force"
	switch {
	case a.State == manager.StateReady:
		return ""
	case !a.Stuck || a.Waiting:
		return c.commandLine("reconcile")
	case a.Kind != manager.KindVolume:
		verb = "snapshot " + verb
	}
	return c.commandLine(verb, a.Name)
}
