package volume

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/volkit/volkit/capability"
)

// CapabilityReporter is a plugin that can do less than its interfaces suggest, or knows what they cannot show.
type CapabilityReporter interface {
	VolumePlugin
	// Capabilities may leave features out. It is called for every query, so it should return the same pointer
	// until something changes, and never change a report that it has returned. It must return when ctx ends.
	Capabilities(ctx context.Context) (*capability.Provisioner, error)
}

// power tests for an optional interface.
type power func(VolumePlugin) bool

func implements[I VolumePlugin](p VolumePlugin) bool {
	_, ok := p.(I)
	return ok
}

// derivations has one row for each feature and interface that it needs. A feature's first row gives its unreported verdict.
var derivations = [...]struct {
	feature    capability.Feature
	needs      power
	unreported capability.Verdict
}{
	{capability.Create, implements[Provisioner], capability.Yes},
	{capability.Attach, implements[Attachable], capability.Yes},
	{capability.Stage, implements[DeviceMountable], capability.Yes},
	{capability.List, implements[VolumeLister], capability.Yes},
	{capability.Capacity, implements[CapacityReporter], capability.Yes},
	{capability.Clone, implements[Provisioner], capability.No},
	{capability.Stats, implements[StatsReporter], capability.Yes},
	{capability.Health, implements[HealthReporter], capability.Yes},
	{capability.Expand, implements[Expandable], capability.Yes},
	{capability.ExpandOnline, implements[Expandable], capability.Unknown},
	{capability.Modify, implements[Modifiable], capability.Yes},
	{capability.Snapshot, implements[Snapshotter], capability.Yes},
	{capability.Restore, implements[Snapshotter], capability.Yes},
	{capability.Restore, implements[Provisioner], capability.Yes},
	{capability.SnapshotList, implements[SnapshotLister], capability.Yes},
	{capability.GroupSnapshot, implements[GroupSnapshotter], capability.Yes},
	{capability.Topology, anyPlugin, capability.No},
	{capability.Block, anyPlugin, capability.Unknown},
	{ReadWriteOnce.Feature(), anyPlugin, capability.Yes},
	{ReadWriteOncePod.Feature(), anyPlugin, capability.Yes},
	{ReadOnlyMany.Feature(), anyPlugin, capability.Unknown},
	{ReadWriteMany.Feature(), anyPlugin, capability.Unknown},
}

func anyPlugin(VolumePlugin) bool { return true }

// basis is all that a plugin's answers depend on, besides its name.
type basis struct {
	has    [len(derivations)]bool
	report *capability.Provisioner
}

// Capabilities returns p's answer for every feature. The result may be p's own report, so it must not
// be changed. Each call works the answers out afresh; the registry's Provisioner method keeps them.
//
// A feature whose interface p lacks is a No, whatever p reports. Otherwise the report of a CapabilityReporter
// decides. What it leaves out is a Yes if the interface proves it; clone and topology are then a No, and
// expand-online, block, ReadOnlyMany and ReadWriteMany are Unknown. The only error is the reporter's.
func Capabilities(ctx context.Context, p VolumePlugin) (_ *capability.Provisioner, err error) {
	var b basis
	if reporter, ok := p.(CapabilityReporter); ok {
		if b.report, err = reporter.Capabilities(ctx); err != nil {
			return nil, err
		}
	}
	for i := range derivations {
		b.has[i] = derivations[i].needs(p)
	}
	return b.derive(p.GetPluginName()), nil
}

type answers = map[capability.Feature]capability.Answer

// derive returns the report itself if there is nothing to add or correct.
func (b basis) derive(name string) *capability.Provisioner {
	report := cmp.Or(b.report, &capability.Provisioner{})
	table := &capability.Provisioner{Name: cmp.Or(report.Name, name), Version: report.Version, Features: answers{}, CheckParameters: report.CheckParameters}
	maps.Copy(table.Features, report.Features)
	for i, row := range derivations {
		if _, ok := table.Features[row.feature]; ok || !b.has[i] {
			continue
		}
		table.Features[row.feature] = unreported(name, row.feature, row.unreported)
		if snapshot, ok := report.Features[capability.Snapshot]; ok && row.feature == capability.Restore {
			table.Features[row.feature] = snapshot
		}
	}
	for i, row := range derivations {
		if !b.has[i] && report.Features[row.feature].Verdict != capability.No {
			table.Features[row.feature] = lacking(name, row.feature)
		}
	}
	table.Filesystems = maps.Clone(report.Filesystems)
	for fs, overrides := range report.Filesystems {
		table.Filesystems[fs] = maps.Clone(overrides)
		for i, row := range derivations {
			if !b.has[i] && overrides[row.feature].Verdict != capability.No {
				delete(table.Filesystems[fs], row.feature)
			}
		}
	}
	if table.Name == report.Name && maps.Equal(table.Features, report.Features) &&
		maps.EqualFunc(table.Filesystems, report.Filesystems, maps.Equal) {
		return report
	}
	return table
}

func lacking(plugin string, f capability.Feature) capability.Answer {
	reason := fmt.Sprintf("plugin %q does not offer %s: use a plugin that does", plugin, f)
	return capability.Answer{Verdict: capability.No, Reason: reason}
}

func unreported(plugin string, f capability.Feature, v capability.Verdict) capability.Answer {
	reason := fmt.Sprintf("plugin %q offers %s", plugin, f)
	if v != capability.Yes {
		reason = fmt.Sprintf("plugin %q does not report %s among its capabilities", plugin, f)
	}
	return capability.Answer{Verdict: v, Reason: reason}
}
