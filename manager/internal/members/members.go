// Package members checks a driver's reply to a snapshot, or to a group snapshot, before it is stored.
//
// The manager names a group's members by the places of their volumes in the request, so what it stores
// must have exactly one snapshot for each. Drivers list them in any order, spell a source's handle in
// ways of their own, and sometimes give too few or too many.
package members

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/volume"
)

var errWrongMembers = errors.New("the driver's reply does not have one snapshot for each volume that was asked for")

// Match returns the snapshots of a reply in the order of their sources, fit to be stored.
func Match(reply []volume.Snapshot, sources []*volume.Spec) ([]volume.Snapshot, error) {
	if len(reply) != len(sources) || len(IDs(reply)) != len(sources) {
		return nil, errWrongMembers
	}
	place := map[string]int{}
	for i, source := range sources {
		place[source.Handle] = i
	}
	members := make([]volume.Snapshot, len(sources))
	var respelt []volume.Snapshot
	for _, s := range reply {
		i, exact := place[s.Volume]
		switch {
		case !exact:
			respelt = append(respelt, s)
		case members[i].ID != "":
			return nil, errWrongMembers
		default:
			members[i] = s
		}
	}
	var unknown []volume.Snapshot
	for _, s := range respelt {
		if i := likeliestSource(s.Volume, sources, members); i >= 0 {
			members[i] = s
		} else {
			unknown = append(unknown, s)
		}
	}
	for i := range members {
		if members[i].ID == "" { // the order of the reply is all that is left to go by
			members[i] = unknown[0]
			unknown = unknown[1:]
		}
		members[i] = storable(members[i], sources[i].Handle)
	}
	return members, nil
}

// likeliestSource returns the source without a member whose handle shares the most with spelling, or -1.
func likeliestSource(spelling string, sources []*volume.Spec, members []volume.Snapshot) int {
	spelling = strings.ToLower(spelling)
	best, bestShare := -1, 0.0
	for i, source := range sources {
		short, long := strings.ToLower(source.Handle), spelling
		if len(short) > len(long) {
			short, long = long, short
		}
		share := float64(len(short)) / float64(len(long))
		if members[i].ID == "" && strings.Contains(long, short) && share > bestShare {
			best = i
			bestShare = share
		}
	}
	return best
}

// storable keeps of s only what a record can hold.
func storable(s volume.Snapshot, source string) volume.Snapshot {
	s.Volume = source
	s.Size = max(s.Size, 0)
	if _, err := s.Created.MarshalJSON(); err != nil {
		s.Created = time.Time{}
	}
	if !UsableID(s.Group) {
		s.Group = ""
	}
	return s
}

// IDs returns each usable id once.
func IDs(members []volume.Snapshot) []string {
	var ids []string
	for _, s := range members {
		if UsableID(s.ID) && !slices.Contains(ids, s.ID) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// UsableID reports whether an id that a driver issued can be stored, and sent back to it.
func UsableID(id string) bool {
	return id != "" && limit.Text("id", volume.MaxHandleSize, id) == nil
}
