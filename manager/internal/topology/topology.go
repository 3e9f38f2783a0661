// Package topology judges where volumes may be made and used.
//
// A place is a set of labels, such as a zone and a rack. A node is in a place if it contradicts none of
// them: a key for which the node has no value cannot be judged, and so does not count against it.
package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// maxPlaces bounds a class's allowed topologies, once each is spelt out.
const maxPlaces = 1000

// Allowed spells out where a class allows volumes, in the keys that the driver reports for this node:
// others it cannot act on. zones come from an in-tree class. Nil means that the class sets no bounds.
func Allowed(class capability.StorageClass, zones []string, node map[string]string) ([]map[string]string, error) {
	terms := class.AllowedTopologies
	if len(terms) == 0 {
		terms = []map[string][]string{nil}
	}
	var all []map[string]string
	for _, term := range terms {
		places := []map[string]string{{}}
		for _, key := range slices.Sorted(maps.Keys(node)) {
			values, bounded := allowedValues(term, zones, key)
			if !bounded {
				continue
			}
			if len(all)+len(places)*len(values) > maxPlaces {
				return nil, verdict.Invalidf("the limit for a class's allowedTopologies is %d places", maxPlaces)
			}
			places = withEach(places, key, values)
		}
		for _, place := range places {
			if len(place) == 0 {
				return nil, nil
			}
			if !slices.ContainsFunc(all, func(other map[string]string) bool { return maps.Equal(other, place) }) {
				all = append(all, place)
			}
		}
	}
	if len(all) == 0 || Unreachable(all, node) != nil {
		return nil, verdict.Refusef(volume.ErrConflict, "class %q does not allow volumes where this node is (%v); use another class, or widen its allowedTopologies", class.Name, node)
	}
	return all, nil
}

func allowedValues(term map[string][]string, zones []string, key string) (values []string, bounded bool) {
	values, bounded = term[key]
	switch {
	case len(zones) == 0 || !strings.HasSuffix(key, "/zone"):
		return values, bounded
	case !bounded:
		return zones, true
	}
	return slices.DeleteFunc(slices.Clone(values), func(zone string) bool { return !slices.Contains(zones, zone) }), true
}

// withEach returns a copy of every place for each value of key.
func withEach(places []map[string]string, key string, values []string) []map[string]string {
	var out []map[string]string
	for _, place := range places {
		for _, value := range values {
			extended := maps.Clone(place)
			extended[key] = value
			out = append(out, extended)
		}
	}
	return out
}

// Unreachable says why a node is in none of the places, if there are any. Of its sets of
// labels the first that has a key decides, and a key that none has cannot be judged.
func Unreachable(places []map[string]string, labels ...map[string]string) error {
	var why error
	for _, place := range places {
		why = outside(place, labels)
		if why == nil {
			break
		}
	}
	return why
}

func outside(place map[string]string, labels []map[string]string) error {
	for key, want := range place {
		for _, set := range labels {
			have, known := set[key]
			if known && !sameValue(key, have, want) {
				return fmt.Errorf("the volume is not reachable from this node: %s is %q here, and the volume is at %q", key, have, want)
			}
			if known {
				break
			}
		}
	}
	return nil
}

// HostnameKey is the label by which Kubernetes ties a local volume to a node.
const HostnameKey = "kubernetes.io/hostname"

// sameValue ignores letter case in a host name, which Kubernetes writes in lower case whatever the host calls itself.
func sameValue(key, a, b string) bool {
	return a == b || key == HostnameKey && strings.EqualFold(a, b)
}
