package node

import (
	"context"
	"time"

	"go.uber.org/zap"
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
		n.log().Warn("not every volume is in place; will keep trying", zap.Error(err))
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
