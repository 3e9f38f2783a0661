package node

import (
	"time"

	"github.com/volkit/volkit/manager"
)

// Entry is a volume or a snapshot in the inventory. Unlike manager.Entry, its JSON has the same keys whatever is known.
type Entry struct {
	Kind manager.AssetKind `json:"kind"`
	Name string            `json:"name"`
	// Namespace is that of the claim from which it was made, if any.
	Namespace string `json:"namespace,omitempty"`
	Class     string `json:"class"`
	Driver    string `json:"driver"`
	// Handle is empty until the driver has answered the create.
	Handle string `json:"handle"`
	Size   int64  `json:"size"`
	// Used is the room that it really takes, or nil if its driver does not tell, or not in time.
	Used *int64 `json:"used"`
	// Created is nil if no time is on record.
	Created *time.Time `json:"created"`
	// Labels and Holders are never nil.
	Labels  map[string]string `json:"labels"`
	State   manager.State     `json:"state"`
	Holders []manager.Holder  `json:"holders"`
	// Forks are those of the holders that have an overlay.
	Forks []manager.Holder `json:"forks,omitempty"`
	// Workload is the one with which a volume is deleted, if any.
	Workload string `json:"workload,omitempty"`
	Error    string `json:"error,omitempty"`
}

// SnapshotEntry is a snapshot or a group in the inventory.
type SnapshotEntry struct {
	Entry
	// Source is the name of the volume that it was taken of. A group has none, and its members have one each.
	Source  string          `json:"source"`
	Members []SnapshotEntry `json:"members,omitempty"`
}

func entryOf(from manager.Entry) Entry {
	e := Entry{
		Kind:      from.Kind,
		Name:      from.Name,
		Namespace: from.Namespace,
		Class:     from.Class,
		Driver:    from.Driver,
		Handle:    from.Handle,
		Size:      from.Size,
		Used:      from.Used,
		Labels:    from.Labels,
		State:     from.State,
		Holders:   from.Holders,
		Forks:     from.Forks,
		Workload:  from.Workload,
		Error:     from.Error,
	}
	if !from.Created.IsZero() {
		e.Created = new(from.Created)
	}
	if e.Labels == nil {
		e.Labels = map[string]string{}
	}
	if e.Holders == nil {
		e.Holders = []manager.Holder{}
	}
	return e
}

func snapshotEntryOf(from manager.Entry) SnapshotEntry {
	e := SnapshotEntry{Entry: entryOf(from), Source: from.SourceName}
	for _, member := range from.Members {
		member.Created = from.Created
		e.Members = append(e.Members, snapshotEntryOf(manager.Entry{Asset: member}))
		e.Size += member.Size
	}
	return e
}
