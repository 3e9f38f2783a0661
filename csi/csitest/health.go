package csitest

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// Problem is something wrong with a volume.
type Problem struct {
	// Status defaults to DEGRADED.
	Status csi.VolumeHealthErrorType
	// Reason is one word in CamelCase. It defaults to "Scripted".
	Reason string
	// Message is for people. The old form of health has nothing else, and only the first problem's.
	Message string
}

// SetHealth replaces a volume's problems; with none it is healthy. It panics if there is no such volume.
func (d *Driver) SetHealth(handle string, problems ...Problem) {
	v := d.volume(handle)
	if v == nil {
		panic(fmt.Sprintf("csitest: there is no volume %q: add or create it first", handle))
	}
	defer v.lock()()
	v.problems = slices.Clone(problems)
}

func (s node) problems(v *vol) []Problem {
	if len(v.problems) == 0 && s.cfg.has(AlwaysAbnormal) {
		return []Problem{{Reason: "NotMounted", Message: "the volume is not mounted under /var/lib/kubelet"}}
	}
	return v.problems
}

// findAt fails unless v is staged or published at path.
func (s node) findAt(ctx context.Context, v *vol, path string) error {
	if s.d.live(ctx, v.targets[path]) || v.staged.at(path) && s.d.live(ctx, v.staged) {
		return nil
	}
	return status.Errorf(codes.NotFound, "the volume is not at %q", path)
}

func (s node) NodeGetVolumeStats(ctx context.Context, _ *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	f := flightOf(ctx)
	if err := s.findAt(ctx, f.vol, f.Path); err != nil {
		return nil, err
	}
	const inodes = 1 << 20
	reply, total := &csi.NodeGetVolumeStatsResponse{}, f.vol.nodeSize.Load()
	switch {
	case !s.cfg.Stats:
	case s.isBlock(cmp.Or(f.vol.targets[f.Path], f.vol.staged).capability):
		reply.Usage = []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: total}}
	default:
		used, files := usage(f.vol)
		reply.Usage = []*csi.VolumeUsage{
			{Unit: csi.VolumeUsage_BYTES, Total: total, Used: used, Available: max(total-used, 0)},
			{Unit: csi.VolumeUsage_INODES, Total: inodes, Used: files, Available: max(inodes-files, 0)},
		}
	}
	if s.cfg.VolumeCondition {
		reply.ProtoReflect().SetUnknown(condition(s.problems(f.vol)))
	}
	return reply, nil
}

// condition encodes the retired field 2 of the stats reply: a message of abnormal (1) and a text (2).
func condition(problems []Problem) []byte {
	var body []byte
	text := "the volume is healthy"
	if len(problems) > 0 {
		body, text = protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 1), problems[0].Message
	}
	body = protowire.AppendString(protowire.AppendTag(body, 2, protowire.BytesType), text)
	return protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), body)
}

func (s node) NodeGetVolumeHealth(ctx context.Context, _ *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	v := flightOf(ctx).vol
	health := &csi.VolumeHealth{VolumeId: v.handle}
	for _, p := range s.problems(v) {
		health.HealthStatuses = append(health.HealthStatuses, &csi.VolumeHealth_VolumeHealthEntry{
			Status: cmp.Or(p.Status, csi.VolumeHealthErrorType_DEGRADED), Reason: cmp.Or(p.Reason, "Scripted"), Message: p.Message,
		})
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}
