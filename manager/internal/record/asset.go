package record

import (
	"cmp"
	"slices"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/volume"
)

// Kind tells the assets apart.
type Kind string

// The kinds of asset.
const (
	KindVolume        Kind = "volume"
	KindSnapshot      Kind = "snapshot"
	KindGroupSnapshot Kind = "group-snapshot"
)

// Asset holds all that it takes to repeat a create, and to delete. Its maps, slices and
// pointers are replaced and never changed, so a copy may be read without a lock.
type Asset struct {
	Kind  Kind   `json:"kind"`
	Name  string `json:"name"`
	Phase Phase  `json:"phase"`
	// Namespace is that of the request, if it gave one.
	Namespace string `json:"namespace,omitempty"`
	// Key is the name sent to the plugin, which makes a repeat find what the first call made.
	Key        string            `json:"key"`
	Plugin     string            `json:"plugin"`
	ClassName  string            `json:"className"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Secret     volume.SecretRef  `json:"secret,omitzero"`
	Policy     capability.Policy `json:"policy,omitempty"`
	// RequestDigest tells a repeat from a conflict.
	RequestDigest string `json:"asked"`
	// Handle is the plugin's id for the asset. Without one, a create may or may not have happened.
	Handle string `json:"handle,omitempty"`
	// Sources are the volumes that are cloned or snapshotted, and SourceKeys their keys.
	Sources    []*volume.Spec `json:"sources,omitempty"`
	SourceKeys []string       `json:"sourceKeys,omitempty"`
	// SourceGrowing says that a source's filesystem had yet to grow to its size, and so has a copy's.
	SourceGrowing bool         `json:"unfilled,omitempty"`
	Retry         *retry.State `json:"trouble,omitempty"`

	// Created is zero if the asset is older than this field.
	Created time.Time         `json:"created,omitzero"`
	Labels  map[string]string `json:"labels,omitempty"`
	// FormerName is the name before the last rename, by which a repeat of that is known.
	FormerName string `json:"formerName,omitempty"`
	// RetainedAt and RetainedBecause are set in the phase Retained.
	RetainedAt      time.Time `json:"retainedAt,omitzero"`
	RetainedBecause string    `json:"retainedBecause,omitempty"`

	// Workload is the one with which a volume ends, and Orphaned says that it has ended.
	Workload string `json:"workload,omitempty"`
	Orphaned bool   `json:"orphaned,omitempty"`
	// Replaces is set on the volume of a rollback that does not have the name: first the new one, then the old. It is that name.
	Replaces string `json:"replaces,omitempty"`
	// Origin is what a volume that has been rolled back was first created from.
	Origin *Origin `json:"origin,omitempty"`
	// FormerKeys are the keys that the volume had before its rollbacks, by which its earlier snapshots know it.
	FormerKeys []string `json:"formerKeys,omitempty"`

	// For a volume.
	Spec      *volume.Spec             `json:"spec,omitempty"`
	VolumeKey string                   `json:"volumeKey,omitempty"`
	Class     *capability.StorageClass `json:"class,omitempty"`
	// AttributesClass gave the Mutable parameters.
	AttributesClass string            `json:"attributesClass,omitempty"`
	Mutable         map[string]string `json:"mutable,omitempty"`
	// Topology is where this node was, and Requisite all the places that the class allowed.
	Topology     map[string]string   `json:"topology,omitempty"`
	Requisite    []map[string]string `json:"requisite,omitempty"`
	Content      volume.Source       `json:"content,omitzero"`
	ContentSize  int64               `json:"contentSize,omitempty"`
	FromSnapshot string              `json:"fromSnapshot,omitempty"`
	// FromMember is the member's name, if FromSnapshot is a group.
	FromMember string `json:"fromMember,omitempty"`

	// For a snapshot or a group. Snapshots is empty, or has one for each source.
	Snapshots []volume.Snapshot `json:"snapshots,omitempty"`
	// Rotated says that it was named by its time, and may be deleted to make room for later ones.
	Rotated bool `json:"rotated,omitempty"`
	// Unmatched has the ids of a reply's members if they were not one for each source. They serve only to delete it.
	Unmatched []string `json:"unmatched,omitempty"`
	// SourceClasses are the sources' storage classes, in which they are restored. It may be empty.
	SourceClasses []capability.StorageClass `json:"sourceClasses,omitempty"`
}

// AssetName is an asset's key. Volumes have names of their own; snapshots and groups share theirs.
func AssetName(kind Kind, name string) string {
	if kind == KindGroupSnapshot {
		kind = KindSnapshot
	}
	return string(kind) + "/" + name
}

// RetainedName is the key of an asset in the phase Retained. Its name is free for another.
func RetainedName(kind Kind, plugin, handle string) string {
	return string(Retained) + "/" + Digest(string(kind), plugin, handle)
}

// StoredName is the asset's key in its present phase.
func (a *Asset) StoredName() string {
	if a.Phase == Retained {
		return RetainedName(a.Kind, a.Plugin, a.Handle)
	}
	return AssetName(a.Kind, a.Name)
}

// Origin is the source that a request to create a volume named: a snapshot's name, a volume's handle, or neither.
type Origin struct {
	Snapshot string `json:"snapshot,omitempty"`
	Volume   string `json:"volume,omitempty"`
}

// OriginalSource returns what a volume was first created from, against which a repeat of its create is held.
func (a *Asset) OriginalSource() *Origin {
	return cmp.Or(a.Origin, &Origin{Snapshot: cmp.Or(a.FromMember, a.FromSnapshot), Volume: a.Content.Volume})
}

// VolumeKeys returns every key by which a snapshot may know a volume.
func (a *Asset) VolumeKeys() []string {
	if a.VolumeKey == "" {
		return nil
	}
	return append(slices.Clip(a.FormerKeys), a.VolumeKey)
}

// CreatedAt is Created or, failing that, the time that the driver gave a snapshot.
func (a *Asset) CreatedAt() time.Time {
	if a.Created.IsZero() && len(a.Snapshots) > 0 {
		return a.Snapshots[0].Created
	}
	return a.Created
}

// IsCopy reports whether the asset is made from something else.
func (a *Asset) IsCopy() bool { return a.Kind != KindVolume || a.Content != (volume.Source{}) }

// RestoreSize is the least size of a volume made from the i-th snapshot, or 0 if that is not known.
// Some drivers give a snapshot the size of its content, which is far less than its source had.
func (a *Asset) RestoreSize(i int) int64 {
	if i < len(a.Snapshots) {
		return max(a.Snapshots[i].Size, a.Sources[i].Capacity)
	}
	return a.Sources[i].Capacity
}

// MemberIDs returns every id that the driver gave for a group's members.
func (a *Asset) MemberIDs() []string {
	ids := slices.Clone(a.Unmatched)
	for _, s := range a.Snapshots {
		if s.ID != "" && !slices.Contains(ids, s.ID) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// sound reports whether a record has all that the manager relies on.
func (a *Asset) sound() bool {
	switch {
	case a.Phase != Creating && a.Phase != Ready && a.Phase != Deleting && a.Phase != Retained:
		return false
	case slices.Contains(a.Sources, nil) || len(a.Sources) != len(a.SourceKeys):
		return false
	case a.Kind == KindVolume:
		return a.Spec != nil && a.Class != nil
	}
	return len(a.Sources) > 0
}

// dropUnmatched sets aside members that are not one for each source, so that the driver is asked again.
func (a *Asset) dropUnmatched() {
	if a.Kind == KindVolume || len(a.Snapshots) == len(a.Sources) {
		return
	}
	a.Unmatched = a.MemberIDs()
	a.Snapshots = nil
	if a.Phase == Ready {
		a.Phase = Creating
	}
}
