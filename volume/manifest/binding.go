package manifest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// maxPairs bounds the free claims times the free volumes of one class, since each is compared with each.
const maxPairs = 1 << 20

// match is what binding has found for a claim: its volume, or why it has none.
type match struct{ volume, obstacle string }

// bindClaims gives each claim that names no volume the one that suits it, as Kubernetes' binder would.
// Where Kubernetes would choose among several it does not, since the choice could change with the files.
func (s *Set) bindClaims() {
	claims, volumes := s.freeByClass()
	for class, ids := range claims {
		if len(ids)*len(volumes[class]) > maxPairs {
			for _, id := range ids {
				s.matches[id] = match{obstacle: fmt.Sprintf("its class has more than %d pairs of free claims and volumes to compare", maxPairs)}
			}
			continue
		}
		claimants := map[string]string{}
		for _, id := range ids {
			m := s.findMatch(s.claims[id], volumes[class])
			if rival, taken := claimants[m.volume]; taken {
				m = match{obstacle: fmt.Sprintf("claims %q and %q both match PersistentVolume %q", rival, id, m.volume)}
				s.matches[rival] = m
			} else if m.volume != "" {
				claimants[m.volume] = id
			}
			s.matches[id] = m
		}
	}
}

// freeByClass lists, in order, the claims and the volumes that nothing binds by name.
func (s *Set) freeByClass() (claims, volumes map[string][]string) {
	claims = map[string][]string{}
	volumes = map[string][]string{}
	hasDefault := slices.ContainsFunc(s.Classes.Storage, func(class capability.StorageClass) bool {
		return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
	})
	named := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(s.claims)) {
		c := s.claims[id]
		named[c.Volume] = true
		wantsNewVolume := c.Source != (dataSource{}) || hasDefault && c.Class == "" && !c.NoClass
		if c.Volume == "" && len(s.reserved[id]) == 0 && !wantsNewVolume {
			claims[c.Class] = append(claims[c.Class], id)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.volumes)) {
		if pv := s.volumes[name]; pv.claim == "" && !named[name] {
			volumes[pv.spec.Class] = append(volumes[pv.spec.Class], name)
		}
	}
	return claims, volumes
}

func (s *Set) findMatch(c claim, names []string) match {
	var found string
	for _, name := range names {
		if !s.volumes[name].suits(c) {
			continue
		}
		if found != "" {
			return match{obstacle: fmt.Sprintf("PersistentVolumes %q and %q both match it", found, name)}
		}
		found = name
	}
	return match{volume: found}
}

func (pv persistentVolume) suits(c claim) bool {
	largeEnough := pv.spec.Capacity == 0 || pv.spec.Capacity >= c.Size
	hasMode := pv.spec.AccessMode == c.AccessMode || slices.Contains(pv.accessModes, c.AccessMode)
	return largeEnough && hasMode && pv.spec.Block == c.Block && c.selector.selects(pv.labels)
}

// labelSelector is Kubernetes'. Nil selects everything.
type labelSelector struct {
	MatchLabels      map[string]string `yaml:"matchLabels"`
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	} `yaml:"matchExpressions"`
	unreadable bool
}

// labelSelector and labels fail no file: they matter only to binding, and what cannot be read matches nothing.
func (v value) labelSelector() *labelSelector {
	if !v.present() {
		return nil
	}
	selector := &labelSelector{}
	selector.unreadable = v.node.Decode(selector) != nil
	return selector
}

func (v value) labels() map[string]string {
	var labels map[string]string
	if v.present() && v.node.Decode(&labels) != nil {
		return nil
	}
	return labels
}

func (s *labelSelector) selects(labels map[string]string) bool {
	if s == nil {
		return true
	}
	for key, want := range s.MatchLabels {
		if have, ok := labels[key]; !ok || have != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		have, exists := labels[e.Key]
		in := exists && slices.Contains(e.Values, have)
		holds := e.Operator == "In" && in || e.Operator == "NotIn" && !in || e.Operator == "Exists" && exists || e.Operator == "DoesNotExist" && !exists
		if !holds {
			return false
		}
	}
	return !s.unreadable
}

// accessModes returns each listed mode. accessMode has reported any that is not known.
func (v value) accessModes() []volume.AccessMode {
	var modes []volume.AccessMode
	for _, item := range v.list() {
		var mode volume.AccessMode
		if mode.UnmarshalText([]byte(item.text())) == nil {
			modes = append(modes, mode)
		}
	}
	slices.Sort(modes)
	return slices.Compact(modes)
}
