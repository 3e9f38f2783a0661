package node

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// ListRequest selects volumes. Its zero value selects them all.
type ListRequest struct {
	// Labels are what each must have: "KEY" asks for any value, and "KEY=VALUE" for that one.
	Labels []string `json:"labels,omitempty"`
	// NoUsage leaves Used nil, so that no driver is asked.
	NoUsage bool `json:"noUsage,omitempty"`
}

// List returns the volumes that were created or adopted here, by name. It waits two seconds at most for drivers to measure them.
func (c *Client) List(ctx context.Context, req ListRequest) ([]Entry, error) {
	return list.send(ctx, c, req)
}

var list = define("ls", reads, func(c *call, ctx context.Context, req ListRequest) ([]Entry, error) {
	found, err := c.list(manager.ListRequest{Labels: req.Labels})
	if err != nil {
		return nil, err
	}
	if !req.NoUsage {
		c.measure(ctx, found)
	}
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = entryOf(e)
	}
	return entries, nil
})

// ListSnapshotsRequest selects snapshots and groups. Its zero value selects them all.
type ListSnapshotsRequest struct {
	// Volume narrows them to those of one volume. One that has been deleted goes by the name that it had when they were taken.
	Volume string `json:"volume,omitempty"`
	// Labels and NoUsage are as in ListRequest.
	Labels  []string `json:"labels,omitempty"`
	NoUsage bool     `json:"noUsage,omitempty"`
}

// ListSnapshots is List for snapshots and groups, oldest first.
func (c *Client) ListSnapshots(ctx context.Context, req ListSnapshotsRequest) ([]SnapshotEntry, error) {
	return listSnapshots.send(ctx, c, req)
}

var listSnapshots = define("snapshot/ls", reads, func(c *call, ctx context.Context, req ListSnapshotsRequest) ([]SnapshotEntry, error) {
	found, err := c.snapshots(req)
	if err != nil {
		return nil, err
	}
	if !req.NoUsage {
		c.measure(ctx, found)
	}
	entries := make([]SnapshotEntry, len(found))
	for i, e := range found {
		entries[i] = snapshotEntryOf(e)
	}
	return entries, nil
})

func (c *call) snapshots(req ListSnapshotsRequest) ([]manager.Entry, error) {
	name, err := c.createdName(req.Volume)
	if err != nil {
		return nil, err
	}
	if name == "" || c.exists(manager.KindVolume, name) {
		return c.list(manager.ListRequest{Snapshots: true, Volume: name, Labels: req.Labels})
	}

	// The volume is in the files, or else only its snapshots remember it.
	spec, unknown := c.volume(req.Volume)
	isOf := func(snapshot manager.Asset) bool {
		if spec != nil {
			return snapshot.Driver == spec.Driver && snapshot.Source == spec.Handle
		}
		return snapshot.SourceName == name
	}
	if unknown != nil && !errors.Is(unknown, volume.ErrNotFound) {
		return nil, unknown
	}
	found, err := c.list(manager.ListRequest{Snapshots: true, Labels: req.Labels})
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(e manager.Entry) bool { return !isOf(e.Asset) && !slices.ContainsFunc(e.Members, isOf) })
	if len(found) == 0 {
		return nil, unknown
	}
	return found, nil
}

// list is manager.Manager.List without what Verify makes, or a Lease has.
func (c *call) list(req manager.ListRequest) ([]manager.Entry, error) {
	entries, err := c.m.List(req)
	return slices.DeleteFunc(entries, func(e manager.Entry) bool { return isScratch(e.Name) || isLease(e.Name) }), err
}

// measure fills in Used, as far as it can within statsTimeout. Each driver is asked apart, so one that hangs costs only its own figures.
func (c *call) measure(ctx context.Context, entries []manager.Entry) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	byDriver := map[string][]int{}
	for i := range entries {
		driver := entries[i].Driver
		byDriver[driver] = append(byDriver[driver], i)
	}
	var drivers sync.WaitGroup
	for _, indexes := range byDriver {
		drivers.Go(func() {
			own := make([]manager.Entry, len(indexes))
			for i, index := range indexes {
				own[i] = entries[index]
			}
			c.m.Measure(ctx, own)
			for i, index := range indexes {
				entries[index].Used = own[i].Used
			}
		})
	}
	drivers.Wait()
}
