package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager/internal/labels"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// ListRequest selects assets. Its zero value selects every volume.
type ListRequest struct {
	// Snapshots lists snapshots and groups instead of volumes.
	Snapshots bool
	// Volume narrows those to the snapshots of one created volume.
	Volume string
	// Labels are what each must have: "KEY" asks for any value, and "KEY=VALUE" for that one.
	Labels []string
}

// Entry is an asset as List and Inspect describe it.
type Entry struct {
	Asset
	// Holders are a volume's, in order.
	Holders []Holder `json:"holders"`
	// Forks are those of the holders that have an overlay.
	Forks []Holder `json:"forks,omitempty"`
	// Used is the room that it really takes, in bytes, or nil if that is not known. List and Inspect leave it to Measure.
	Used *int64 `json:"used"`
}

// Details is all that is on record about one asset, but for what is kept out of logs: secrets, mount options and attributes.
type Details struct {
	Entry
	Block      bool              `json:"block,omitempty"`
	FSType     string            `json:"fsType,omitempty"`
	AccessMode volume.AccessMode `json:"accessMode,omitempty"`
	// Policy says whether a delete keeps the data.
	Policy capability.Policy `json:"policy"`
	// FromSnapshot and FromVolume name what a volume was made from, or was last rolled back to, as it was called then.
	FromSnapshot string `json:"fromSnapshot,omitempty"`
	FromVolume   string `json:"fromVolume,omitempty"`
	// Snapshots are a volume's, oldest first.
	Snapshots []Asset `json:"snapshots,omitempty"`
}

// List describes assets from memory: volumes by name, and snapshots oldest first.
func (m *Manager) List(req ListRequest) ([]Entry, error) {
	entries, err := m.assets.listEntries(req)
	return entries, opError("list", req.Volume, err)
}

func (t *assetTable) listEntries(req ListRequest) ([]Entry, error) {
	selector, err := labels.ParseSelector(req.Labels)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	candidates := maps.Values(t.assets)
	if len(req.Labels) > 0 {
		rarest := slices.MinFunc(req.Labels, func(a, b string) int { return cmp.Compare(len(t.byLabel[a]), len(t.byLabel[b])) })
		candidates = maps.Keys(t.byLabel[rarest])
	}
	if req.Volume != "" {
		v, err := t.findLocked(record.KindVolume, req.Volume)
		if err != nil {
			return nil, err
		}
		candidates = slices.Values(t.snapshotsOfLocked(v.VolumeKeys()))
	}
	wantVolumes := !req.Snapshots && req.Volume == ""
	var found []*asset
	for a := range candidates {
		if (a.Kind == record.KindVolume) == wantVolumes && a.Replaces == "" && selector.Matches(a.Labels) {
			found = append(found, a)
		}
	}
	if wantVolumes {
		slices.SortFunc(found, func(a, b *asset) int { return cmp.Compare(a.Name, b.Name) })
	} else {
		slices.SortFunc(found, compareAges)
	}
	entries := make([]Entry, len(found)) // in JSON, never null
	for i, a := range found {
		entries[i] = t.entryLocked(a)
	}
	return entries, nil
}

// Inspect describes one asset from memory. KindSnapshot also finds a group.
func (m *Manager) Inspect(kind AssetKind, name string) (Details, error) {
	details, err := m.assets.inspect(record.Kind(kind), name)
	return details, opError("inspect", name, err)
}

func (t *assetTable) inspect(kind record.Kind, name string) (Details, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a, err := t.findLocked(kind, name)
	if err != nil {
		return Details{}, err
	}
	d := Details{Entry: t.entryLocked(a), Policy: cmp.Or(a.Policy, capability.Delete)}
	spec := a.Spec
	if len(a.Sources) == 1 && a.Kind == record.KindVolume {
		d.FromVolume = specName(a.Sources[0])
	} else if len(a.Sources) == 1 {
		spec = a.Sources[0]
	}
	if spec != nil {
		d.Block = spec.Block
		d.FSType = spec.FSType
		d.AccessMode = spec.AccessMode
	}
	d.FromSnapshot = cmp.Or(a.FromMember, a.FromSnapshot)
	for _, snapshot := range t.snapshotsOfLocked(a.VolumeKeys()) {
		d.Snapshots = append(d.Snapshots, t.describeLocked(snapshot))
	}
	return d, nil
}

func (t *assetTable) findLocked(kind record.Kind, name string) (*asset, error) {
	a := t.assets[record.AssetName(kind, name)]
	if a == nil {
		return nil, volume.Refuse(fmt.Errorf("%s %.128q %w", kind, name, volume.ErrNotFound))
	}
	return a, nil
}

func (t *assetTable) entryLocked(a *asset) Entry {
	holders, forks := t.volumes.holderIDs(a.VolumeKey)
	return Entry{Asset: t.describeLocked(a), Holders: holders, Forks: forks}
}

// snapshotsOfLocked returns the snapshots and groups of the volumes under keys, oldest first.
func (t *assetTable) snapshotsOfLocked(keys []string) []*asset {
	var snapshots []*asset
	for _, key := range keys {
		snapshots = slices.AppendSeq(snapshots, maps.Keys(t.snapshotsByKey[key]))
	}
	slices.SortFunc(snapshots, compareAges)
	return snapshots
}

// compareAges puts the older first. It needs the table's mutex.
func compareAges(a, b *asset) int {
	return cmp.Or(a.CreatedAt().Compare(b.CreatedAt()), cmp.Compare(a.Name, b.Name))
}

// holderIDs returns the holders of the volume under key, in order and never nil, and the forks among them.
func (t *volumeTable) holderIDs(key string) (ids, forks []Holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ids = []Holder{}
	if v := t.volumes[key]; v != nil {
		for _, h := range v.holders {
			ids = append(ids, Holder(h.HolderID))
			if isFork(h) {
				forks = append(forks, Holder(h.HolderID))
			}
		}
	}
	slices.SortFunc(ids, compareHolders)
	slices.SortFunc(forks, compareHolders)
	return ids, forks
}

// measureWidth is how many assets Measure asks about at once.
const measureWidth = 16

// Measure fills in Used where a plugin tells before ctx ends. A volume.UsageReporter
// tells of any volume or snapshot, and other plugins of a volume that is held.
func (m *Manager) Measure(ctx context.Context, entries []Entry) {
	next := make(chan *Entry)
	var workers sync.WaitGroup
	for range min(measureWidth, len(entries)) {
		workers.Go(func() {
			for e := range next {
				if used, err := m.measure(ctx, e); err == nil {
					e.Used = &used
				}
			}
		})
	}
	for i := range entries {
		next <- &entries[i]
	}
	close(next)
	workers.Wait()
}

func (m *Manager) measure(ctx context.Context, e *Entry) (int64, error) {
	if err := m.checkOpen(ctx); err != nil {
		return 0, err
	}
	rec, exists := m.assets.find(record.Kind(e.Kind), e.Name)
	if !exists || rec.Phase != record.Ready || rec.Kind == record.KindGroupSnapshot {
		return 0, errors.ErrUnsupported
	}
	plugin, _ := m.plugins.FindPluginByName(rec.Plugin)
	if reporter, ok := plugin.(volume.UsageReporter); ok {
		req := volume.UsageRequest{Spec: rec.Spec}
		if rec.Kind == record.KindSnapshot {
			req.Snapshot = rec.Handle
		}
		return ask(ctx, m.env, describeAssetStep("usage", &rec), m.cfg.ProbeTimeout, func(ctx context.Context) (int64, error) {
			return reporter.Usage(ctx, req)
		})
	}
	if len(e.Holders) == 0 || rec.Spec.Block {
		return 0, errors.ErrUnsupported
	}
	stats, err := m.Stats(ctx, e.Holders[0].Workload, e.Holders[0].Name)
	return stats.Bytes.Used, err
}
