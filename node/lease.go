package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/internal/bytelock"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/rootdir"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
)

const leasesFile = "leases.lock"

// leasePattern is narrow enough that no name of a user's choosing fits it by chance.
var leasePattern = regexp.MustCompile(`^volkit-[a-z]{1,16}-lease-[a-z2-7]{26}$`)

func isLease(name string) bool { return leasePattern.MatchString(name) }

// Lease ties a workload, a volume and a snapshot, all of one name, to the life of a process, and not to a lock on the root.
//
// While it lasts, Prune spares them and the lists leave them out. Once its processes have gone, the next Reconcile or Prune, or
// the agent, releases the workload and deletes the volume and the snapshot, whatever their classes' policies. Rename takes a volume out of it.
type Lease struct {
	// Name is for all three. Each is optional.
	Name string
	// Root is the node's directory.
	Root string

	client *Client
	lock   *bytelock.Lock
}

// Lease begins one, without taking the root. Its purpose, which shows in its name, is up to 16 small letters. It needs Linux.
func (c *Client) Lease(purpose string) (*Lease, error) {
	name := "volkit-" + purpose + "-lease-" + strings.ToLower(rand.Text()[:26])
	if !isLease(name) {
		return nil, verdict.Invalidf("a lease's purpose must be from 1 to 16 small letters")
	}
	root, err := c.Root()
	if err != nil {
		return nil, err
	}
	var lock *bytelock.Lock
	err = rootdir.Make(root)
	if err == nil {
		lock, err = bytelock.Try(filepath.Join(root, leasesFile), name, bytelock.Exclusive)
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run as root, or choose another root directory", err)
	}
	if err != nil {
		return nil, verdict.NoEffect(err)
	}
	return &Lease{Name: name, Root: root, client: c, lock: lock}, nil
}

// End clears up now. What it fails to is left for Reconcile.
func (l *Lease) End(ctx context.Context) error {
	defer l.lock.Unlock()
	_, err := endLease.send(ctx, l.client, leaseRequest{Name: l.Name})
	return err
}

type leaseRequest struct {
	Name string `json:"name"`
}

var endLease = define("lease/end", owns, func(c *call, ctx context.Context, req leaseRequest) (struct{}, error) {
	if !isLease(req.Name) {
		return struct{}{}, verdict.Invalidf("%.128q is no lease's name", req.Name)
	}
	return struct{}{}, c.clearLease(ctx, req.Name)
})

// clearLease deletes the volume before the snapshot that it may have been made from.
func (c *call) clearLease(ctx context.Context, name string) error {
	err := c.m.ReleaseWorkload(ctx, name)
	if err == nil {
		err = c.m.Delete(ctx, name, manager.Discard())
	}
	if err == nil {
		err = c.m.DeleteSnapshot(ctx, name, manager.Discard())
	}
	if err != nil {
		return fmt.Errorf("clearing up is left for the next reconcile: %w", err)
	}
	_ = os.Remove(commandFile(c.n.cfg.Root, name)) // if it has one; or else the next sweep does it
	return nil
}

// sweepLeases clears up after those whose processes have gone.
func (c *call) sweepLeases(ctx context.Context) error {
	if missing(filepath.Join(c.n.cfg.Root, leasesFile)) {
		return nil
	}
	volumes, _ := c.m.List(manager.ListRequest{}) // only a selection can fail
	snapshots, _ := c.m.List(manager.ListRequest{Snapshots: true})
	names := append(c.workloads(), leasesWithCommands(c.n.cfg.Root)...)
	for _, entry := range slices.Concat(volumes, snapshots) {
		names = append(names, entry.Name)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !isLease(name) })
	slices.Sort(names)
	var failures []error
	for _, name := range slices.Compact(names) {
		over, err := leaseOver(c.n.cfg.Root, name)
		if over {
			err = c.clearLease(ctx, name)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// leaseOver looks at the lock first: once that is free, no command can be started.
func leaseOver(root, name string) (bool, error) {
	lock, err := bytelock.Try(filepath.Join(root, leasesFile), name, bytelock.Shared) // so that one sweep does not look alive to another
	if errors.Is(err, bytelock.ErrLocked) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	lock.Unlock()
	return commandGone(root, name)
}

func (n *Node) sweepLeasesEvery(ctx context.Context, interval time.Duration) {
	for ctx.Err() == nil {
		if err := (&call{n: n, m: n.manager}).sweepLeases(ctx); err != nil && ctx.Err() == nil {
			n.log().Warn("cannot clear up after a command that was killed", logging.Error(err))
		}
		waitFor(ctx, nil, cmp.Or(max(interval, 0), time.Minute))
	}
}
