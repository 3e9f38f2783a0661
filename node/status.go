package node

import (
	"context"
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
	// Next is the command to run about a volume that needs attention.
	Next string `json:"next,omitempty"`
}

// Remedy is Next, after whatever should be tried first. A hung mount comes back with its server, and a release would lose its last writes.
func (s VolumeStatus) Remedy() string {
	if s.State == manager.StateHung {
		return "mend the server, and the mount answers again by itself; only to give it up, run " + s.Next
	}
	return s.Next
}

// AssetStatus describes a volume or snapshot that was created here.
type AssetStatus struct {
	manager.Asset
	Next string `json:"next,omitempty"`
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
				if stats, err := c.m.Stats(ctx, v.Holders[ready].Workload, v.Holders[ready].Name); err == nil {
					s.Volumes[i].Stats = &stats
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
		case v.State == manager.StateDamaged, h.State == manager.StateReleasing && h.Stuck:
			return c.commandLine("release --force", h.Workload, h.Name)
		case h.State == manager.StateHung, h.State == manager.StateBroken && h.Stuck, h.State == manager.StateAcquiring && h.Error != "":
			return c.commandLine("release", h.Workload, h.Name)
		}
	}
	if v.Stuck {
		return c.commandLine("doctor")
	}
	return c.commandLine("reconcile")
}

func (c *call) nextForAsset(a manager.Asset) string {
	verb := "delete --force"
	switch {
	case a.State == manager.StateReady:
		return ""
	case !a.Stuck:
		return c.commandLine("reconcile")
	case a.Kind != manager.KindVolume:
		verb = "snapshot " + verb
	}
	return c.commandLine(verb, a.Name)
}
