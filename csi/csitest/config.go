package csitest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/volkit/volkit/mount"
)

// Config describes a driver. The zero value is one that only publishes, on a fake of its own.
type Config struct {
	// Name defaults to "csitest.volkit.dev".
	Name string
	// NodeID defaults to "csitest-node".
	NodeID string
	// Mounter makes the binds. Share it with the code under test, which otherwise cannot see a fake's mounts.
	Mounter mount.Mounter
	// Dir holds the volumes' data and the sockets. The default is a short temporary directory, removed on Close.
	Dir string
	// Attributes is the volume context of each volume added, which callers must pass unchanged.
	// Nil means one entry of the driver's choice.
	Attributes map[string]string

	// Attach advertises PUBLISH_UNPUBLISH_VOLUME.
	Attach bool
	// Stage advertises STAGE_UNSTAGE_VOLUME.
	Stage bool
	// MultiWriter advertises SINGLE_NODE_MULTI_WRITER.
	MultiWriter bool
	// PublishReadOnly advertises PUBLISH_READONLY.
	PublishReadOnly bool
	// Create advertises CREATE_DELETE_VOLUME. A volume has the size required, or 16 MiB if none is.
	Create bool
	// Clone advertises CLONE_VOLUME.
	Clone bool
	// List advertises LIST_VOLUMES.
	List bool
	// GetVolume advertises GET_VOLUME.
	GetVolume bool
	// Capacity, if set, advertises GET_CAPACITY. It is the bytes that all volumes may take together.
	Capacity int64
	// Snapshots advertises CREATE_DELETE_SNAPSHOT.
	Snapshots bool
	// ListSnapshots advertises LIST_SNAPSHOTS.
	ListSnapshots bool
	// GroupSnapshots advertises the GroupController service and its snapshots.
	GroupSnapshots bool
	// ControllerExpand and NodeExpand advertise EXPAND_VOLUME on each service.
	ControllerExpand, NodeExpand bool
	// Expansion is what the driver says of growing a volume in use. Only ExpandOffline alone forbids it.
	Expansion ExpandMode
	// Modify advertises MODIFY_VOLUME.
	Modify bool
	// Topology, if set, advertises VOLUME_ACCESSIBILITY_CONSTRAINTS. It is where the node and every volume are.
	Topology map[string]string
	// Stats advertises GET_VOLUME_STATS. The total is the size that the node has seen: see [Volume.NodeSize].
	Stats bool
	// VolumeCondition advertises the retired capability 4, and adds health to the stats reply as its field 2.
	VolumeCondition bool
	// VolumeHealth advertises the node's GET_VOLUME_HEALTH.
	VolumeHealth bool
	// MountGroup advertises VOLUME_MOUNT_GROUP. The group is recorded, and given the volume's root if the process may.
	MountGroup bool
	// Ephemeral lets a publish with csi.storage.k8s.io/ephemeral=true create a volume, which unpublish deletes.
	Ephemeral bool

	// ReadyAfter is how often the call that created a snapshot or group must be repeated before it is ready.
	ReadyAfter int
	// PageSize, if set, limits a page of a list, whatever max_entries says.
	PageSize int
	// MutableKeys, if set, are the only mutable parameters. Others get INVALID_ARGUMENT, which is no breach.
	MutableKeys []string
	// MaxVolumes is the limit that NodeGetInfo reports. The driver does not enforce it.
	MaxVolumes int
	// AttachLimit, if set, is the real limit: attaching more volumes gives RESOURCE_EXHAUSTED.
	AttachLimit int

	// NodeOnly leaves out the Controller service. Volumes may have been attached
	// elsewhere, so any publish context is accepted.
	NodeOnly bool
	// Split serves Controller on a second socket.
	Split bool
	// SingleTarget refuses a second target of a SINGLE_NODE_WRITER or SINGLE_NODE_READER_ONLY volume with
	// FAILED_PRECONDITION, as the specification says. Drivers written for kubelet admit it, which is the default.
	SingleTarget bool
	// NoMounts makes the driver mount nothing and look at nothing on disk. The other checks stay.
	NoMounts bool

	// Habits are the ways in which the driver misbehaves.
	Habits []Habit

	// Latency is added to each volume call.
	Latency time.Duration
	// OnCall is told of each volume call as it arrives, on that call's goroutine.
	OnCall func(Call)
}

// ExpandMode is a set of expansion modes. The zero value advertises neither.
type ExpandMode uint8

// The expansion modes.
const (
	ExpandOnline ExpandMode = 1 << iota
	ExpandOffline
	ExpandBoth = ExpandOnline | ExpandOffline
)

// Full returns a Config with every capability but GetVolume, online expansion, 1 TiB of room and no habit.
func Full() Config {
	return Config{
		Attach: true, Stage: true, MultiWriter: true, PublishReadOnly: true,
		Create: true, Clone: true, List: true, Capacity: 1 << 40, Modify: true,
		Snapshots: true, ListSnapshots: true, GroupSnapshots: true,
		ControllerExpand: true, NodeExpand: true, Expansion: ExpandOnline,
		Stats: true, VolumeCondition: true, VolumeHealth: true, MountGroup: true, Ephemeral: true,
		Topology: map[string]string{"csitest.volkit.dev/zone": "a"}, MaxVolumes: 1000,
	}
}

func (c Config) clone() Config {
	c.Attributes, c.Topology = maps.Clone(c.Attributes), maps.Clone(c.Topology)
	c.Habits, c.MutableKeys = slices.Clone(c.Habits), slices.Clone(c.MutableKeys)
	return c
}

func (c *Config) complete() error {
	if c.NodeOnly && c.Split {
		return errors.New("csitest: NodeOnly leaves no Controller for Split to serve: set only one")
	}
	c.Name = cmp.Or(c.Name, "csitest.volkit.dev")
	c.NodeID = cmp.Or(c.NodeID, "csitest-node")
	*c = c.clone()
	return checkHabits(c.Habits)
}
