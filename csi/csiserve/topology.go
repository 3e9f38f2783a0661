package csiserve

import (
	"maps"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
)

func (s *server) nodeKey() string { return strings.ToLower(s.Name) + "/node" }

// topology is a place of the plugin's as callers see it, or nil for everywhere.
func (s *server) topology(place map[string]string) *pb.Topology {
	segments := map[string]string{}
	if maps.Copy(segments, place); s.NodeLocal {
		segments[s.nodeKey()] = s.Host.NodeName
	}
	if len(segments) == 0 {
		return nil
	}
	return &pb.Topology{Segments: segments}
}

// place is the inverse of topology. It reports false for another node's.
func (s *server) place(t *pb.Topology) (map[string]string, bool) {
	place := maps.Clone(t.GetSegments())
	if node, named := place[s.nodeKey()]; named && s.NodeLocal {
		delete(place, s.nodeKey())
		return place, strings.EqualFold(node, s.Host.NodeName)
	}
	return place, true
}
