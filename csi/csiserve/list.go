package csiserve

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

func (s controllerService) ListVolumes(ctx context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	all, err := s.Plugin.(volume.VolumeLister).ListVolumes(ctx, volume.ListVolumesRequest{})
	if err != nil {
		return nil, err
	}
	all, next, err := page(all, func(v volume.Volume) string { return v.Handle }, req.StartingToken, req.MaxEntries)
	reply := &pb.ListVolumesResponse{NextToken: next}
	for _, v := range all {
		reply.Entries = append(reply.Entries, &pb.ListVolumesResponse_Entry{Volume: s.volumeOf(v)})
	}
	return reply, err
}

func (s controllerService) ListSnapshots(ctx context.Context, req *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	all, err := s.Plugin.(volume.SnapshotLister).ListSnapshots(ctx, volume.ListSnapshotsRequest{ID: req.SnapshotId, Volume: req.SourceVolumeId, Secret: req.Secrets})
	if err != nil {
		return nil, err
	}
	all, next, err := page(all, func(s volume.Snapshot) string { return s.ID }, req.StartingToken, req.MaxEntries)
	reply := &pb.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range all {
		reply.Entries = append(reply.Entries, &pb.ListSnapshotsResponse_Entry{Snapshot: snapshotOf(snapshot)})
	}
	return reply, err
}

const tokenPrefix = "after-"

// rank orders ids, and is short enough for a token within CSI's limit.
func rank(id string) string {
	const room = (wire.MaxString - len(tokenPrefix)) / 2
	if len(id) <= room {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return id[:room-len(sum)] + string(sum[:])
}

// page cuts one page from a list. A token is the last rank given out, so changes between pages shift nothing.
func page[T any](all []T, id func(T) string, token string, limit int32) (entries []T, next string, _ error) {
	text, ours := strings.CutPrefix(token, tokenPrefix)
	last, err := hex.DecodeString(text)
	switch {
	case limit < 0:
		return nil, "", verdict.Invalidf("max_entries must not be negative")
	case token != "" && (!ours || err != nil):
		return nil, "", status.Error(codes.Aborted, "starting_token is not one of this driver's: begin again with none")
	}
	rest := map[string]T{}
	for _, e := range all {
		if r := rank(id(e)); r > string(last) {
			rest[r] = e
		}
	}
	ranks := slices.Sorted(maps.Keys(rest))
	if limit > 0 && len(ranks) > int(limit) {
		ranks, next = ranks[:limit], tokenPrefix+hex.EncodeToString([]byte(ranks[limit-1]))
	}
	for _, r := range ranks {
		entries = append(entries, rest[r])
	}
	return entries, next, nil
}
