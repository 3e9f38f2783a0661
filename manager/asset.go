package manager

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// AssetKind tells the assets apart. Volumes have names of their own; snapshots and groups share theirs.
type AssetKind string

// The kinds of asset.
const (
	KindVolume        AssetKind = "volume"
	KindSnapshot      AssetKind = "snapshot"
	KindGroupSnapshot AssetKind = "group-snapshot"
)

// Asset is a volume or snapshot that this manager created, or is creating.
type Asset struct {
	Kind AssetKind `json:"kind"`
	Name string    `json:"name"`
	// Namespace is that of the request that created it, if that gave one.
	Namespace string `json:"namespace,omitempty"`
	Driver    string `json:"driver"`
	Class     string `json:"class"`
	// Handle is the driver's id for it, once that is known.
	Handle string `json:"handle,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Source is the handle of the volume that a snapshot was taken of.
	Source string `json:"source,omitempty"`
	// SourceName is that volume's name, if it was created here.
	SourceName string `json:"sourceName,omitempty"`
	// Created is zero for a volume that is older than this field.
	Created time.Time         `json:"created,omitzero"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Workload is the one with which a volume is deleted, if any.
	Workload string `json:"workload,omitempty"`
	// State is StateCreating, StateReady, StateDeleting or StateDamaged.
	State State  `json:"state"`
	Error string `json:"error,omitempty"`
	Stuck bool   `json:"stuck,omitempty"`
	// Waiting is that of VolumeStatus.
	Waiting bool `json:"waiting,omitempty"`
	// Progress is that of a copy which is running, where the plugin can tell. Only Manager.Asset sets it.
	Progress volume.Progress `json:"progress,omitzero"`
	// Members are a group's snapshots, in the order of its volumes. Each can be restored by its name.
	Members []Asset `json:"members,omitempty"`
}

// Asset describes one volume or snapshot that was created here, from memory, or gives an
// error that wraps volume.ErrNotFound. KindSnapshot also finds a group.
func (m *Manager) Asset(kind AssetKind, name string) (Asset, error) {
	a := m.assets.lookUp(record.Kind(kind), name)
	if a == nil {
		return Asset{}, opError(string(kind), name, volume.Refuse(volume.ErrNotFound))
	}
	s := m.assets.describe(a)
	rec := m.assets.read(a).Asset
	if copier := m.copierOf(&rec); copier != nil {
		s.Progress, _ = m.copyProgress(copier, rec.Key)
	}
	return s, nil
}

// Volume returns the spec of a volume made by Create, or an error that wraps volume.ErrNotFound.
func (m *Manager) Volume(name string) (*volume.Spec, error) {
	rec, exists := m.assets.find(record.KindVolume, name)
	var err error
	switch {
	case !exists:
		err = volume.Refuse(volume.ErrNotFound)
	case rec.Phase == record.Damaged:
		err = errAssetDamaged
	case rec.Phase != record.Ready:
		err = verdict.Postponef(volume.ErrConflict, "it is still %s; repeat that operation, or reconcile", rec.Phase)
	default:
		return rec.Spec.Clone(), nil
	}
	return nil, opError("volume", name, err)
}

func (t *assetTable) describe(a *asset) Asset {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.describeLocked(a)
}

// describeLocked is describeAsset with the present names of a snapshot's sources.
func (t *assetTable) describeLocked(a *asset) Asset {
	s := describeAsset(&a.Asset)
	sourceName := func(i int) string {
		if source := t.byLineage[a.SourceKeys[i]]; source != nil {
			return source.Name
		}
		return a.Sources[i].Name
	}
	if a.Kind == record.KindSnapshot && a.Phase != record.Damaged {
		s.SourceName = sourceName(0)
	}
	for i := range s.Members {
		s.Members[i].SourceName = sourceName(i)
	}
	return s
}

func describeAsset(a *record.Asset) Asset {
	s := Asset{
		Kind:      AssetKind(a.Kind),
		Name:      a.Name,
		Namespace: a.Namespace,
		Driver:    a.Plugin,
		Class:     a.ClassName,
		Handle:    a.Handle,
		Created:   a.CreatedAt(),
		Labels:    maps.Clone(a.Labels),
		Workload:  a.Workload,
		State:     State(a.Phase),
		Error:     a.Retry.String(),
		Stuck:     a.Retry.IsStuck(),
		Waiting:   a.Retry.IsWaiting(),
	}
	switch {
	case a.Phase == record.Damaged:
		s.Error = errAssetDamaged.Error()
		s.Stuck = true
	case a.Kind == record.KindVolume:
		s.Size = a.Spec.Capacity
	case a.Kind == record.KindSnapshot:
		s.Source = a.Sources[0].Handle
		s.Size = a.RestoreSize(0)
	default:
		for i, member := range a.Snapshots {
			s.Members = append(s.Members, Asset{
				Kind:   KindSnapshot,
				Name:   fmt.Sprintf("%s/%d", a.Name, i),
				Driver: a.Plugin,
				Class:  a.ClassName,
				Handle: member.ID,
				Source: member.Volume,
				Size:   a.RestoreSize(i),
				State:  s.State,
			})
		}
	}
	return s
}

func compareAssets(a, b Asset) int {
	return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name))
}
