package capability

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/suggest"
)

var features = []Feature{
	Create, Attach, Stage, List, Capacity, Clone, Stats, Health, Expand, ExpandOnline, Modify,
	Snapshot, Restore, SnapshotList, GroupSnapshot, Topology, Block,
	ReadWriteOnce.Feature(), ReadWriteOncePod.Feature(), ReadOnlyMany.Feature(), ReadWriteMany.Feature(),
}

// needs gives the feature without which another is of no use.
var needs = map[Feature]Feature{ExpandOnline: Expand, Clone: Create, Restore: Create}

// Features returns every feature, in the order in which to show them.
func Features() []Feature { return slices.Clone(features) }

// ParseFeature reads a feature's name, or kubectl's short form of an access mode, in any letter case.
// Its error wraps ErrUnknownFeature.
func ParseFeature(name string) (Feature, error) {
	for _, f := range features {
		if strings.EqualFold(name, string(f)) {
			return f, nil
		}
	}
	var mode AccessMode
	if mode.UnmarshalText([]byte(name)) == nil {
		return mode.Feature(), nil
	}
	return "", Feature(name).check()
}

func (f Feature) check() error {
	if slices.Contains(features, f) {
		return nil
	}
	names := make([]string, len(features))
	for i, known := range features {
		names[i] = string(known)
	}
	return fmt.Errorf("%w %.256q: %s", ErrUnknownFeature, f, hint(string(f), names, len(names)))
}

// hint offers the name that was probably meant, or else up to limit of the sorted names.
func hint(name string, names []string, limit int) string {
	return suggest.Hint(name, names, choices(names, limit))
}

func choices(names []string, limit int) string {
	switch {
	case len(names) == 0:
		return "none is defined, so add one"
	case len(names) > limit:
		return fmt.Sprintf("use one of %q or the %d others", names[:limit], len(names)-limit)
	}
	return fmt.Sprintf("use one of %q", names)
}
