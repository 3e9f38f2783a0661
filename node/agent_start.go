package node

import (
	"context"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/upkeep"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
	"github.com/volkit/volkit/volume/local"
)

const (
	// defaultRepairTimeout leaves room within the 90 seconds that systemd gives a service to start.
	defaultRepairTimeout = 30 * time.Second
	// maxDriverWait is how long a silent socket can put off the first repair.
	maxDriverWait = 5 * time.Second
)

// firstRepair puts the holders' volumes in place, once the drivers in the watched folder are known or driverWait has passed.
// A failure is only logged: the background loop tries again, and status shows it.
func (n *Node) firstRepair(ctx context.Context, driversKnown <-chan struct{}, driverWait time.Duration) {
	waitFor(ctx, driversKnown, driverWait)
	_, err := n.manager.Recover(ctx)
	if err != nil && ctx.Err() == nil {
		n.log().Warn("not every volume is in place; will keep trying", logging.Error(err))
	}
	n.noteHostDisks(ctx)
}

// noteHostDisks measures each held volume that is a path of the host, by which its plugin learns what disk that is on.
// A holder that has stayed since before there were such records would otherwise meet its next reboot without one.
func (n *Node) noteHostDisks(ctx context.Context) {
	for _, v := range n.manager.Status().Volumes {
		isHostPath := v.Driver == local.Name || v.Driver == hostpath.Name
		if isHostPath && v.State == manager.StateReady && len(v.Holders) > 0 {
			_, _ = n.manager.Stats(ctx, v.Holders[0].Workload, v.Holders[0].Name)
		}
	}
}

// startUpkeep starts what the plugins do in the background.
func (n *Node) startUpkeep(ctx context.Context, parts *sync.WaitGroup, interval time.Duration) {
	parts.Go(func() { n.ownCall().growPools(ctx) })
	parts.Go(func() { n.sweepLeasesEvery(ctx, interval) })
	for _, plugin := range append([]volume.VolumePlugin{n.images()}, n.cfg.Plugins...) {
		parts.Go(func() { upkeep.Every(ctx, interval, n.log(), plugin) })
	}
}

// waitFor reports whether done was closed before limit passed or ctx ended.
func waitFor(ctx context.Context, done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return false
}
