package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/store"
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
	Kind   AssetKind `json:"kind"`
	Name   string    `json:"name"`
	Driver string    `json:"driver"`
	Class  string    `json:"class"`
	// Handle is the driver's id for it, once that is known.
	Handle string `json:"handle,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Source is the handle of the volume that a snapshot was taken of.
	Source string `json:"source,omitempty"`
	// State is StateCreating, StateReady, StateDeleting or StateDamaged.
	State State  `json:"state"`
	Error string `json:"error,omitempty"`
	Stuck bool   `json:"stuck,omitempty"`
	// Progress is that of a copy which is running, where the plugin can tell. Only Manager.Asset sets it.
	Progress volume.Progress `json:"progress,omitzero"`
	// Members are a group's snapshots, in the order of its volumes. Each can be restored by its name.
	Members []Asset `json:"members,omitempty"`
}

// Asset describes one volume or snapshot that was created here, from memory, or gives an
// error that wraps volume.ErrNotFound. KindSnapshot also finds a group.
func (m *Manager) Asset(kind AssetKind, name string) (Asset, error) {
	var s Asset
	var key string
	m.locked(func() {
		if a := m.assets[assetName(kind, name)]; a != nil {
			s, key = a.status(), a.Key
		}
	})
	if s.Name == "" {
		return s, failure(string(kind), fmt.Sprintf("%.128s", name), volume.Refuse(volume.ErrNotFound))
	}
	plugin, _ := m.plugins.FindPluginByName(s.Driver)
	if copier, ok := plugin.(volume.Copier); ok {
		s.Progress, _ = copyProgress(copier, key)
	}
	return s, nil
}

// assetRecord holds all that it takes to repeat the create, and to delete. Its maps, slices
// and pointers are replaced and never changed, so a copy may be read without the lock.
type assetRecord struct {
	Kind  AssetKind `json:"kind"`
	Name  string    `json:"name"`
	Phase State     `json:"phase"`
	// Key is the name sent to the plugin, which makes a repeat find what the first call made.
	Key        string            `json:"key"`
	Plugin     string            `json:"plugin"`
	ClassName  string            `json:"className"`
	Parameters map[string]string `json:"parameters,omitempty"`
	Secret     volume.SecretRef  `json:"secret,omitzero"`
	Policy     capability.Policy `json:"policy,omitempty"`
	// Asked is a digest of the request, by which a repeat is told from a conflict.
	Asked string `json:"asked"`
	// Handle is the plugin's id for the asset. Without one, a create may or may not have happened.
	Handle string `json:"handle,omitempty"`
	// Sources are the volumes that are cloned or snapshotted, and SourceKeys their keys.
	Sources    []*volume.Spec `json:"sources,omitempty"`
	SourceKeys []string       `json:"sourceKeys,omitempty"`
	// Unfilled says that a source's filesystem had yet to grow to its size, and so has a copy's.
	Unfilled bool     `json:"unfilled,omitempty"`
	Trouble  *trouble `json:"trouble,omitempty"`

	// For a volume.
	Spec         *volume.Spec             `json:"spec,omitempty"`
	VolumeKey    string                   `json:"volumeKey,omitempty"`
	Class        *capability.StorageClass `json:"class,omitempty"`
	Mutable      map[string]string        `json:"mutable,omitempty"`
	Topology     map[string]string        `json:"topology,omitempty"`
	Requisite    []map[string]string      `json:"requisite,omitempty"`
	Content      volume.Source            `json:"content,omitzero"`
	ContentSize  int64                    `json:"contentSize,omitempty"`
	FromSnapshot string                   `json:"fromSnapshot,omitempty"`

	// For a snapshot or a group: one for each source.
	Snapshots []volume.Snapshot `json:"snapshots,omitempty"`
	// Unmatched has the ids of a reply's members if they were not one for each source. They serve only to delete it.
	Unmatched []string `json:"unmatched,omitempty"`
	// SourceClasses are the sources' storage classes, in which they are restored.
	SourceClasses []capability.StorageClass `json:"sourceClasses,omitempty"`
}

// asset is an asset in memory, guarded by Manager.mu.
type asset struct {
	assetRecord
	v *vol // stands for the asset in its turn; it is never stored

	ticket  uint64
	gone    bool
	why     error // it is gone, if not by request
	kept    *Kept // it is gone, and its data is not
	waiting int
	tried   bool  // a create may have reached the plugin
	undo    State // the phase to return to if a delete certainly does nothing
	pollAt  time.Time
}

func assetName(kind AssetKind, name string) string {
	if kind == KindGroupSnapshot {
		kind = KindSnapshot
	}
	return string(kind) + "/" + name
}

// newKey has the form of Kubernetes' names, which drivers are tested with.
func newKey(prefix string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// The methods from here to status need m.mu.

func (m *Manager) addAsset(rec assetRecord) *asset {
	a := &asset{assetRecord: rec, v: newVol(rec.Key)}
	a.v.asset, a.v.Use = a, &use{Plugin: rec.Plugin, Spec: cmp.Or(rec.Spec, &volume.Spec{}).Clone()}
	a.v.Use.Spec.Handle = rec.Name
	m.assets[assetName(rec.Kind, rec.Name)] = a
	m.indexAsset(a)
	return a
}

func (m *Manager) indexAsset(a *asset) {
	if delete(m.unfinished, a); !a.gone && a.Phase != StateReady {
		m.unfinished[a] = true
	}
	if a.VolumeKey != "" {
		if m.owners[a.VolumeKey] = a; a.gone {
			delete(m.owners, a.VolumeKey)
		}
	}
}

// sound reports whether a record has all that the code relies on.
func (a *assetRecord) sound() bool {
	switch {
	case a.Phase != StateCreating && a.Phase != StateReady && a.Phase != StateDeleting:
		return false
	case slices.Contains(a.Sources, nil) || len(a.Sources) != len(a.SourceKeys):
		return false
	case a.Kind == KindVolume:
		return a.Spec != nil && a.Class != nil
	}
	return len(a.Sources) > 0
}

func (m *Manager) loadAsset(c store.Change) bool {
	var rec assetRecord
	sound := json.Unmarshal(c.Value, &rec) == nil && c.Name == assetName(rec.Kind, rec.Name) && rec.sound()
	if rec.Kind != KindVolume && len(rec.Snapshots) != len(rec.Sources) {
		rec.Unmatched, rec.Snapshots = append(rec.Unmatched, memberIDs(rec.Snapshots)...), nil
		if rec.Phase == StateReady { // the driver is asked again
			rec.Phase = StateCreating
		}
	}
	if !sound {
		kind, name, _ := strings.Cut(c.Name, "/")
		rec = assetRecord{Kind: AssetKind(kind), Name: name, Phase: StateDamaged}
	}
	m.addAsset(rec).tried = true
	return sound
}

// saveAsset writes a, in one commit with what has changed in v if that is not nil.
func (m *Manager) saveAsset(a *asset, v *vol) {
	name := assetName(a.Kind, a.Name)
	if m.indexAsset(a); a.gone {
		delete(m.assets, name)
	}
	a.ticket = m.save(cmp.Or(v, a.v), change(assetsBucket, name, &a.assetRecord, a.gone))
	a.v.ticket = a.ticket
}

// dependent returns an asset whose create may still have to be repeated, and then needs a.
func (m *Manager) dependent(a *asset) *asset {
	for other := range m.unfinished {
		repeats := other.Phase == StateCreating || other.Handle == ""
		if repeats && (a.Kind == KindVolume && slices.Contains(other.SourceKeys, a.VolumeKey) || a.Kind != KindVolume && other.FromSnapshot == a.Name) {
			return other
		}
	}
	return nil
}

// due is Manager.due for an unfinished asset.
func (a *asset) due() (at time.Time, needed bool) {
	if a.Trouble != nil {
		return a.Trouble.retryAt, a.waiting == 0
	}
	return a.pollAt, a.waiting == 0
}

func (a *asset) status() Asset {
	s := Asset{
		Kind: a.Kind, Name: a.Name, Driver: a.Plugin, Class: a.ClassName, Handle: a.Handle,
		State: a.Phase, Error: a.Trouble.String(), Stuck: a.Trouble != nil && a.Trouble.Stuck,
	}
	switch {
	case a.Phase == StateDamaged:
		s.Error, s.Stuck = errAssetDamaged.Error(), true
	case a.Kind == KindVolume:
		s.Size = a.Spec.Capacity
	case a.Kind == KindSnapshot:
		s.Source, s.Size = a.Sources[0].Handle, a.restoreSize(0)
	default:
		for i, member := range a.Snapshots {
			s.Members = append(s.Members, Asset{
				Kind: KindSnapshot, Name: fmt.Sprintf("%s/%d", a.Name, i), Driver: a.Plugin, Class: a.ClassName,
				Handle: member.ID, Source: member.Volume, Size: a.restoreSize(i), State: a.Phase,
			})
		}
	}
	return s
}

// restoreSize is the least size of a volume made from the i-th snapshot, or 0 if that is not known.
// Some drivers give a snapshot the size of its content, which is far less than its source had.
func (a *assetRecord) restoreSize(i int) int64 {
	if i < len(a.Snapshots) {
		return max(a.Snapshots[i].Size, a.Sources[i].Capacity)
	}
	return a.Sources[i].Capacity
}

func compareAssets(a, b Asset) int {
	return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name))
}

var errAssetDamaged = refusef(ErrDamaged, "the record is unreadable: find the volume or snapshot in the storage system, then force the delete to forget it")

// enrol returns the asset of that name, planning and recording it first if there is none.
func (m *Manager) enrol(ctx context.Context, kind AssetKind, name, class, asked string, plan func() (assetRecord, error)) (*asset, error) {
	if err := cmp.Or(m.usable(ctx), checkName("name", name)); err != nil {
		return nil, err
	}
	var rec *assetRecord
	for {
		m.mu.Lock()
		a, err := m.assets[assetName(kind, name)], error(nil)
		switch {
		case a == nil && rec == nil:
		case a == nil:
			if err = m.sourcesStand(rec); err == nil {
				rec.Unfilled = rec.Unfilled || slices.ContainsFunc(rec.SourceKeys, m.unfilled)
				a = m.addAsset(*rec)
				m.saveAsset(a, nil)
			}
		case a.Phase == StateDamaged:
			err = errAssetDamaged
		case a.Phase == StateDeleting:
			err = volume.Postpone(fmt.Errorf("%w: the %s of that name is still being deleted", volume.ErrConflict, a.Kind))
		case a.Asked != asked || a.Kind != kind || class != "" && class != a.ClassName:
			err = refusef(volume.ErrConflict, "a %s of that name was created from another request; delete it, or choose another name", a.Kind)
		}
		if err == nil && a != nil {
			a.waiting++
		}
		if m.mu.Unlock(); err != nil || a != nil {
			return a, err
		}
		planned, err := plan()
		if err != nil {
			return nil, err
		}
		rec = &planned
		rec.Kind, rec.Name, rec.Asked, rec.Phase = kind, name, asked, StateCreating
	}
}

// sourcesStand checks that nothing which rec is made from has begun to go since it was planned. It needs m.mu.
func (m *Manager) sourcesStand(rec *assetRecord) error {
	for _, key := range rec.SourceKeys {
		if err := m.notDeleting(key); err != nil {
			return err
		}
	}
	if from := m.assets[assetName(KindSnapshot, rec.FromSnapshot)]; rec.FromSnapshot != "" && (from == nil || from.Phase != StateReady) {
		return refusef(volume.ErrConflict, "snapshot %q is being deleted", rec.FromSnapshot)
	}
	return nil
}

// notDeleting needs m.mu.
func (m *Manager) notDeleting(volumeKey string) error {
	if a := m.owners[volumeKey]; a != nil && a.Phase == StateDeleting {
		return refusef(volume.ErrConflict, "volume %q is being deleted", a.Name)
	}
	return nil
}
