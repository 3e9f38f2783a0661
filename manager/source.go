package manager

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// SnapshotSource returns the volume of a ready snapshot, or of a member of a group, as it was when that was taken.
func (m *Manager) SnapshotSource(ctx context.Context, name string) (*volume.Spec, error) {
	source, err := m.provisioner.snapshotSource(ctx, name)
	if err != nil {
		return nil, opError("snapshot", name, err)
	}
	return source.spec.Clone(), nil
}

// contentSource is what a clone or a restore is made from.
type contentSource struct {
	plugin  string
	content volume.Source
	// spec is the volume that is cloned, or that was snapshotted. class is the one it was created under, if it was created here.
	spec  *volume.Spec
	class capability.StorageClass
	// size is what the copy gets at least. A request for less than minRequest is refused instead.
	size, minRequest int64

	volumeKey string // of that volume
	snapshot  string // the name of a restore's snapshot or group
	member    string // the name of its member, if it is a group
	growing   bool   // as record.Asset.SourceGrowing
}

// findSource returns nil for a request that has none.
func (p *provisioner) findSource(ctx context.Context, req CreateRequest) (*contentSource, error) {
	if req.FromSnapshot != "" {
		return p.snapshotSource(ctx, req.FromSnapshot)
	}
	if req.FromVolume == nil {
		return nil, nil
	}
	key, usage, err := p.identify(req.FromVolume)
	if err != nil {
		return nil, err
	}
	spec := p.table.withKnownSize(key, usage.Spec)
	return &contentSource{
		plugin:     usage.Plugin,
		content:    volume.Source{Volume: spec.Handle},
		spec:       spec,
		class:      p.table.recordedClass(key),
		size:       spec.Capacity,
		minRequest: spec.Capacity,
		volumeKey:  key,
	}, nil
}

// snapshotSource finds a snapshot that is ready, or a member of a group that is.
func (p *provisioner) snapshotSource(ctx context.Context, name string) (*contentSource, error) {
	whole, member, isMember := strings.Cut(name, "/")
	rec, err := p.pollSnapshot(ctx, whole)
	if err != nil {
		return nil, verdict.NoEffect(err)
	}
	if rec.Phase != record.Ready {
		return nil, verdict.Postponef(volume.ErrPending, "snapshot %q is not ready yet; wait for it", whole)
	}
	i := 0
	memberName := ""
	if isMember || rec.Kind == record.KindGroupSnapshot {
		count := len(describeAsset(&rec).Members)
		i, err = strconv.Atoi(member)
		if err != nil || i < 0 || i >= count {
			return nil, verdict.Refusef(volume.ErrNotFound, "%.128q names no single snapshot: %q has %d members, from %q on", name, whole, count, whole+"/0")
		}
		memberName = name
	}
	class := p.table.recordedClass(rec.SourceKeys[i])
	if i < len(rec.SourceClasses) {
		class = rec.SourceClasses[i]
	}
	// A snapshot that is larger than its source was on record holds an expansion whose outcome was never learnt.
	recordedSize := rec.Sources[i].Capacity
	grewUnseen := recordedSize > 0 && rec.Snapshots[i].Size > recordedSize
	return &contentSource{
		plugin:     rec.Plugin,
		content:    volume.Source{Snapshot: rec.Snapshots[i].ID},
		spec:       rec.Sources[i],
		class:      class,
		size:       rec.RestoreSize(i),
		minRequest: cmp.Or(rec.Snapshots[i].Size, rec.Sources[i].Capacity),
		volumeKey:  rec.SourceKeys[i],
		snapshot:   rec.Name,
		member:     memberName,
		growing:    rec.SourceGrowing || grewUnseen,
	}, nil
}

// applyTo checks a planned volume against its source, and fills in what it takes from it. s may be nil.
func (s *contentSource) applyTo(rec *record.Asset) error {
	if s == nil {
		return nil
	}
	spec := rec.Spec
	spec.FSType = cmp.Or(spec.FSType, s.spec.FSType)
	switch {
	case s.plugin != rec.Plugin:
		return verdict.Invalidf("the source is on driver %q and class %q on %q; use a class of the source's driver", s.plugin, rec.ClassName, rec.Plugin)
	case s.spec.Block != spec.Block:
		return verdict.Invalidf("the source and the new volume must both be block volumes, or both filesystems")
	case s.spec.FSType != "" && !strings.EqualFold(s.spec.FSType, spec.FSType):
		return verdict.Invalidf("the source holds %s and class %q asks for %s; use a class with the source's filesystem type", s.spec.FSType, rec.ClassName, spec.FSType)
	case spec.Capacity != 0 && spec.Capacity < s.minRequest:
		return verdict.Invalidf("the source has %d bytes; ask for at least that", s.size)
	}
	spec.Capacity = max(spec.Capacity, s.size)
	rec.Content = s.content
	rec.ContentSize = s.size
	rec.FromSnapshot = s.snapshot
	rec.FromMember = s.member
	rec.SourceGrowing = s.growing
	if s.content.Volume != "" {
		rec.Sources = []*volume.Spec{s.spec}
		rec.SourceKeys = []string{s.volumeKey}
	}
	return nil
}
