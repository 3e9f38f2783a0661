package csi

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

const (
	// maxPage replaces gRPC's 4 MiB. The size of a page is left to the driver, as many cannot page.
	maxPage = 256 << 20
	// maxRestarts is how often a list begins again because the driver rejects its own token.
	maxRestarts = 2
	// maxBarren is how many pages in a row may bring nothing new. A driver that filters its pages gives some.
	maxBarren = 1000
)

// ListVolumes calls ListVolumes for every page.
func (p *Plugin) ListVolumes(ctx context.Context, _ volume.ListVolumesRequest) ([]volume.Volume, error) {
	const method = pb.Controller_ListVolumes_FullMethodName
	var all []volume.Volume
	err := p.control(ctx, method, capability.List, subject{}, nil, func(s *session, _ controllerCaps) (err error) {
		all, err = pages(func(token string, add func(string, volume.Volume)) (string, error) {
			var reply pb.ListVolumesResponse
			err := s.invoke(ctx, method, &pb.ListVolumesRequest{StartingToken: token}, &reply, subject{}, grpc.MaxCallRecvMsgSize(maxPage))
			for _, e := range reply.GetEntries() {
				v := volumeOf(e.GetVolume())
				v.Size = max(v.Size, 0)
				add(v.Handle, v)
			}
			return reply.GetNextToken(), err
		})
		return err
	})
	return all, err
}

// ListSnapshots calls ListSnapshots for every page. It applies the filters itself too, as some drivers ignore them.
func (p *Plugin) ListSnapshots(ctx context.Context, req volume.ListSnapshotsRequest) ([]volume.Snapshot, error) {
	const method = pb.Controller_ListSnapshots_FullMethodName
	about := subject{name: cmp.Or(req.ID, req.Volume), secret: req.Secret}
	bad := cmp.Or(checkID("the snapshot", req.ID, false), checkID("the volume", req.Volume, false))
	var all []volume.Snapshot
	err := p.control(ctx, method, capability.SnapshotList, about, bad, func(s *session, _ controllerCaps) (err error) {
		all, err = pages(func(token string, add func(string, volume.Snapshot)) (string, error) {
			var reply pb.ListSnapshotsResponse
			err := s.invoke(ctx, method, &pb.ListSnapshotsRequest{
				StartingToken:  token,
				SnapshotId:     req.ID,
				SourceVolumeId: req.Volume,
				Secrets:        req.Secret,
			}, &reply, about, grpc.MaxCallRecvMsgSize(maxPage))
			for _, e := range reply.GetEntries() {
				add(e.GetSnapshot().GetSnapshotId(), snapshotOf(e.GetSnapshot()))
			}
			return reply.GetNextToken(), err
		})
		return err
	})
	return slices.DeleteFunc(all, func(s volume.Snapshot) bool {
		return req.ID != "" && s.ID != req.ID || req.Volume != "" && s.Volume != "" && s.Volume != req.Volume
	}), err
}

// pages follows a list to its end, and returns each entry that has an id once.
func pages[T any](page func(token string, add func(id string, entry T)) (next string, err error)) ([]T, error) {
	var all []T
	ids, tokens := map[string]bool{}, map[string]bool{}
	add := func(id string, entry T) {
		if id != "" && !ids[id] {
			ids[id] = true
			all = append(all, entry)
		}
	}
	for token, restarts, barren := "", 0, 0; ; barren++ {
		before := len(all)
		next, err := page(token, add)
		switch {
		case status.Code(err) == codes.Aborted && token != "" && restarts < maxRestarts:
			restarts++
			all, next = nil, ""
			clear(ids)
			clear(tokens)
		case err != nil:
			return nil, err
		case next == "":
			return all, nil
		case tokens[next]:
			return nil, badReply("it repeats a page token, so the list would never end")
		case len(all) > before:
			barren = 0
		case barren >= maxBarren:
			return nil, badReply(fmt.Sprintf("%d pages in a row bring nothing new, so the list may never end", maxBarren))
		}
		token, tokens[next] = next, true
	}
}
