package node

import (
	"context"
	"errors"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// InspectRequest names a volume or, if no volume has that name, a snapshot or a group.
type InspectRequest struct {
	Name string `json:"name"`
	// Snapshot asks for the snapshot even if a volume has its name.
	Snapshot bool `json:"snapshot,omitempty"`
}

// Details is manager.Details with the keys of Entry.
type Details struct {
	Entry
	// Source and Members are as in SnapshotEntry.
	Source  string          `json:"source,omitempty"`
	Members []SnapshotEntry `json:"members,omitempty"`

	Block      bool              `json:"block"`
	FSType     string            `json:"fsType,omitempty"`
	AccessMode volume.AccessMode `json:"accessMode"`
	// Policy says whether a delete keeps the data.
	Policy capability.Policy `json:"policy"`
	// FromSnapshot and FromVolume name what a volume was made from, or was last rolled back to, as it was called then.
	FromSnapshot string `json:"fromSnapshot,omitempty"`
	FromVolume   string `json:"fromVolume,omitempty"`
	// Snapshots are a volume's, oldest first. It is never nil.
	Snapshots []SnapshotEntry `json:"snapshots"`
}

// Inspect describes one volume or snapshot, and measures it as List does. Its cost does not grow with the inventory.
func (c *Client) Inspect(ctx context.Context, req InspectRequest) (Details, error) {
	return inspect.send(ctx, c, req)
}

var inspect = define("inspect", reads, func(c *call, ctx context.Context, req InspectRequest) (Details, error) {
	kind, name, err := c.inspected(req)
	if err != nil {
		return Details{}, err
	}
	found, err := c.m.Inspect(kind, name)
	if err != nil {
		return Details{}, err
	}
	entries := []manager.Entry{found.Entry}
	for _, snapshot := range found.Snapshots {
		entries = append(entries, manager.Entry{Asset: snapshot})
	}
	c.measure(ctx, entries)

	subject := snapshotEntryOf(entries[0])
	d := Details{
		Entry:        subject.Entry,
		Source:       subject.Source,
		Members:      subject.Members,
		Block:        found.Block,
		FSType:       found.FSType,
		AccessMode:   found.AccessMode,
		Policy:       found.Policy,
		FromSnapshot: found.FromSnapshot,
		FromVolume:   found.FromVolume,
		Snapshots:    []SnapshotEntry{},
	}
	for _, snapshot := range entries[1:] {
		d.Snapshots = append(d.Snapshots, snapshotEntryOf(snapshot))
	}
	return d, nil
})

// inspected finds what req names. Only a name that nothing has costs a list of the others.
func (c *call) inspected(req InspectRequest) (manager.AssetKind, string, error) {
	if req.Snapshot {
		name, err := c.inventoryName(manager.KindSnapshot, req.Name)
		return manager.KindSnapshot, name, err
	}
	name, err := c.createdName(req.Name)
	switch {
	case err != nil:
		return "", "", err
	case c.listed(manager.KindVolume, name):
		return manager.KindVolume, name, nil
	case c.listed(manager.KindSnapshot, req.Name):
		return manager.KindSnapshot, req.Name, nil
	}
	err = c.noVolume(req.Name)
	if errors.Is(err, volume.ErrNotFound) {
		err = notFound("volume or snapshot", req.Name, append(c.assets(manager.KindVolume), c.assets(manager.KindSnapshot)...))
	}
	return "", "", err
}
