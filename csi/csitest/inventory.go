package csitest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

// Volume describes a volume that exists.
type Volume struct {
	// Handle is the volume id.
	Handle string
	// Name is the one given to CreateVolume. Added and ephemeral volumes have none.
	Name string
	// Size is in bytes.
	Size int64
	// NodeSize is the size that the node has seen. With Config.NodeExpand it lags behind Size, after
	// an expansion or a copy from a smaller source, until NodeExpandVolume.
	NodeSize int64
	// Parameters are those given to CreateVolume, and MutableParameters those in force.
	Parameters, MutableParameters map[string]string
	// Capabilities are those given to CreateVolume.
	Capabilities []*csi.VolumeCapability
	// Source is the id of the snapshot or volume that it was made from.
	Source string
	// MountGroup is the latest volume_mount_group of a stage or publish.
	MountGroup string
	// Attached says that it is attached to the node, and Ephemeral that a publish made it.
	Attached, Ephemeral bool
}

// Snapshot describes a snapshot that exists.
type Snapshot struct {
	// ID is the snapshot id.
	ID string
	// Name is the one given to CreateSnapshot or, for a member of a group, the group's.
	Name string
	// Source is the id of the volume, and Group that of the group, if any.
	Source, Group string
	// Size is in bytes.
	Size int64
	// Parameters are those given at its creation.
	Parameters map[string]string
	// Ready says that it can be restored: see Config.ReadyAfter.
	Ready bool
}

// Volumes returns the volumes that exist, by handle. Created ones thus come in order of creation.
func (d *Driver) Volumes() []Volume {
	var list []Volume
	for _, v := range d.all() {
		source, request := v.request.GetVolumeContentSource(), proto.CloneOf(v.request)
		v.mu.Lock()
		list = append(list, Volume{
			Handle: v.handle, Name: request.GetName(), Size: v.size.Load(), NodeSize: v.nodeSize.Load(),
			Parameters: request.GetParameters(), MutableParameters: maps.Clone(v.mutable), Capabilities: request.GetVolumeCapabilities(),
			Source:     cmp.Or(source.GetSnapshot().GetSnapshotId(), source.GetVolume().GetVolumeId()),
			MountGroup: v.mountGroup, Attached: v.attached != nil, Ephemeral: v.ephemeral,
		})
		v.mu.Unlock()
	}
	return list
}

// Snapshots returns the snapshots that exist, members of groups included, in order of creation.
func (d *Driver) Snapshots() []Snapshot {
	d.catalog.Lock()
	defer d.catalog.Unlock()
	var list []Snapshot
	for _, id := range slices.Sorted(maps.Keys(d.snapshots)) {
		s := d.snapshots[id].Snapshot
		s.Parameters = maps.Clone(s.Parameters)
		list = append(list, s)
	}
	return list
}

// all returns the volumes that exist, by handle.
func (d *Driver) all() []*vol {
	var list []*vol
	for _, value := range d.volumes.Range {
		if v := value.(*vol); !v.dormant.Load() {
			list = append(list, v)
		}
	}
	slices.SortFunc(list, func(a, b *vol) int { return cmp.Compare(a.handle, b.handle) })
	return list
}

// newID returns an id that sorts after the earlier ones, and that a caller cannot work out from a name.
func (d *Driver) newID(cfg *Config, kind string) string {
	id := fmt.Sprintf("%s-%06d-%s", kind, d.issued.Add(1), strings.ToLower(rand.Text()[:6]))
	if cfg.has(LongHandles) {
		id += strings.Repeat("/long#handle", 25)
	}
	return id
}
