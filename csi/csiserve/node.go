package csiserve

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

func checkPath(path string) error {
	if !filepath.IsAbs(path) || path != filepath.Clean(path) || path == filepath.Dir(path) {
		return verdict.Invalidf("%.200q must be a clean absolute path below the root", path)
	}
	return nil
}

// claim holds u's volume and k's path, and checks that the one may go at the other.
func (s nodeService) claim(ctx context.Context, k store.Key, u use) (release func(), err error) {
	if err := checkPath(k.Name); err != nil {
		return nil, err
	}
	if release, err = s.hold(ctx, subject{"volume", u.Volume}, subject{"path", k.Name}); err != nil {
		return nil, err
	}
	if err := s.vacant(ctx, k, u); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (s nodeService) vacant(ctx context.Context, k store.Key, u use) error {
	old, repeat := s.state.get(k)
	if repeat && sameUse(old, u.record) {
		return nil
	}
	if repeat && old.Volume != u.Volume {
		return verdict.Refusef(volume.ErrConflict, "%q belongs to volume %q: tear that down first", k.Name, old.Volume)
	}
	// A plugin may cover what it finds at a target, or delete it on teardown.
	used, err := s.occupied(ctx, k.Name)
	switch {
	case used && repeat:
		return verdict.Refusef(volume.ErrConflict, "the volume is at %q with other arguments: tear it down first", k.Name)
	case used:
		return verdict.Refusef(volume.ErrConflict, "%q is in use: give a path that is missing or empty", k.Name)
	}
	return err
}

func sameUse(a, b record) bool {
	x, y := a.Spec, b.Spec
	return a.Volume == b.Volume && a.ReadOnly == b.ReadOnly && a.StagingPath == b.StagingPath &&
		sameAccess(x, y) && maps.Equal(x.Attributes, y.Attributes) && slices.Equal(x.MountOptions, y.MountOptions)
}

func sameAccess(x, y *volume.Spec) bool {
	return x.AccessMode == y.AccessMode && x.Block == y.Block && x.FSType == y.FSType && x.ReadOnly == y.ReadOnly
}

// occupied reports whether there is more at path than a bare mount point.
func (s *server) occupied(ctx context.Context, path string) (bool, error) {
	info, err := s.Host.Mounter.Inspect(ctx, path)
	switch {
	case err != nil || info.Kind == mount.Missing:
		return false, volume.Postpone(err)
	case info.Mounted || info.Kind != mount.Directory && info.Kind != mount.File:
		return true, nil
	case info.Kind == mount.File:
		file, err := os.Lstat(path)
		return err == nil && file.Size() > 0, volume.Postpone(err)
	}
	entries, err := os.ReadDir(path)
	return len(entries) > 0, volume.Postpone(err)
}

func (s nodeService) NodeStageVolume(ctx context.Context, req *pb.NodeStageVolumeRequest) (*pb.NodeStageVolumeResponse, error) {
	u, err := s.use(ctx, req.VolumeId, req.VolumeCapability, req.VolumeContext, codes.FailedPrecondition)
	if err != nil {
		return nil, err
	}
	k := key(staged, req.StagingTargetPath)
	release, err := s.claim(ctx, k, u)
	if err != nil {
		return nil, err
	}
	defer release()
	if u.Attaches, u.Stages, err = s.steps(ctx, u.Spec); err != nil {
		return nil, err
	}
	u.Attaches = u.Attaches && s.AttachOnStage
	return &pb.NodeStageVolumeResponse{}, s.state.step(ctx, k, u.record, func() error {
		_, wasAttached := s.state.get(attachKey(u.Volume, ""))
		if u.Attaches {
			if _, err := s.attach(ctx, u.record, "", req.Secrets); err != nil {
				return err
			}
		}
		if !u.Stages {
			return nil
		}
		err := s.Plugin.(volume.DeviceMountable).MountDevice(ctx, volume.MountDeviceRequest{
			Spec: u.Spec, StagingPath: k.Name, Attachment: s.attachment(u.Volume, req.PublishContext), Secret: req.Secrets,
			NoFormat: volume.SetUpRequest{Spec: u.Spec}.IsReadOnly() || slices.Contains(mount.SplitOptions(u.Spec.MountOptions), "ro"),
			FSGroup:  u.group, SELinuxLabel: u.label,
		})
		// A refusal has to be true of the attach too.
		if err != nil && !volume.MayHaveHappened(err) && u.Attaches && !wasAttached && s.detach(ctx, u.record, "", req.Secrets) != nil {
			return &volume.Error{Err: err}
		}
		return err
	}, func() error { return s.unstage(ctx, k.Name, u.record) })
}

func (s nodeService) NodeUnstageVolume(ctx context.Context, req *pb.NodeUnstageVolumeRequest) (*pb.NodeUnstageVolumeResponse, error) {
	path := req.StagingTargetPath
	return &pb.NodeUnstageVolumeResponse{}, s.undo(ctx, key(staged, path), req.VolumeId, func(r record) error {
		for target, holder := range s.state.of(published, r.Volume) {
			if holder.StagingPath != path {
				continue
			}
			if used, err := s.occupied(ctx, target); err != nil || used {
				return cmp.Or(err, verdict.Refusef(volume.ErrConflict, "the volume is still published at %q: unpublish it first", target))
			}
		}
		return s.unstage(ctx, path, r)
	})
}

func (s nodeService) unstage(ctx context.Context, path string, r record) error {
	if r.Stages {
		if err := s.Plugin.(volume.DeviceMountable).UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: r.Spec, StagingPath: path}); err != nil {
			return err
		}
		if err := s.renew(ctx, path); err != nil {
			return &volume.Error{Err: err} // the unmount did happen
		}
	}
	if !r.Attaches || len(s.state.of(staged, r.Volume)) > 1 {
		return nil
	}
	if err := s.detach(ctx, r, "", nil); err != nil {
		return &volume.Error{Err: err} // the unmount did happen
	}
	return nil
}

// renew replaces a bare staging directory with a new one. A mount namespace that was made while the volume was staged
// has a copy of the mount, which keeps the device busy until the mount point is removed. The caller may still want the directory.
func (s nodeService) renew(ctx context.Context, path string) error {
	at, err := s.Host.Mounter.Inspect(ctx, path)
	if err != nil || at.Mounted || at.Kind != mount.Directory {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if s.Host.Mounter.Remove(ctx, path) != nil {
		return nil //nolint:nilerr // It holds data, or is not ours to remove. If the device stays busy, the detach says so.
	}
	return errors.Join(os.Mkdir(path, info.Mode().Perm()), os.Chmod(path, info.Mode()))
}

func (s nodeService) NodePublishVolume(ctx context.Context, req *pb.NodePublishVolumeRequest) (*pb.NodePublishVolumeResponse, error) {
	u, err := s.use(ctx, req.VolumeId, req.VolumeCapability, req.VolumeContext, codes.FailedPrecondition)
	if err != nil {
		return nil, err
	}
	tokens, err := parseTokens(cmp.Or(req.Secrets[wire.KeyTokens], req.VolumeContext[wire.KeyTokens]))
	if err != nil {
		return nil, err
	}
	delete(req.Secrets, wire.KeyTokens)
	u.ReadOnly, u.StagingPath = req.Readonly, req.StagingTargetPath
	k := key(published, req.TargetPath)
	release, err := s.claim(ctx, k, u)
	if err != nil {
		return nil, err
	}
	defer release()
	staging, err := s.stagingFor(ctx, u)
	if err == nil {
		err = s.alone(ctx, u, k.Name)
	}
	if err != nil {
		return nil, err
	}
	return &pb.NodePublishVolumeResponse{}, s.state.step(ctx, k, u.record, func() error {
		return s.Plugin.SetUp(ctx, volume.SetUpRequest{
			Spec: u.Spec, TargetPath: k.Name, StagingPath: staging, Attachment: s.attachment(u.Volume, req.PublishContext),
			ReadOnly: req.Readonly, Secret: req.Secrets, WorkloadInfo: workloadOf(req.VolumeContext), Tokens: tokens,
			FSGroup: u.group, SELinuxLabel: u.label,
		})
	}, func() error { return s.Plugin.TearDown(ctx, volume.TearDownRequest{Spec: u.Spec, TargetPath: k.Name}) })
}

// stagingFor returns the staging path for the plugin, which will bind whatever is there.
func (s nodeService) stagingFor(ctx context.Context, u use) (string, error) {
	attaches, stages, err := s.steps(ctx, u.Spec)
	if err != nil || !stages && (!attaches || !s.AttachOnStage) {
		return "", err
	}
	if r, ok := s.state.get(key(staged, u.StagingPath)); !ok || r.Volume != u.Volume || r.Spec.Block != u.Spec.Block {
		return "", status.Errorf(codes.FailedPrecondition, "the volume is not staged at %.200q for this kind of access: stage it, and send that staging_target_path", u.StagingPath)
	}
	return s.stagedAt(u.StagingPath), nil
}

// stagedAt returns path if the plugin has staged a volume there.
func (s nodeService) stagedAt(path string) string {
	if r, _ := s.state.get(key(staged, path)); r.Stages {
		return path
	}
	return ""
}

// alone refuses a second target where either asks to be the only one.
func (s nodeService) alone(ctx context.Context, u use, target string) error {
	for other, r := range s.state.of(published, u.Volume) {
		if other == target || u.traits.Ephemeral || r.Spec.AccessMode != volume.ReadWriteOncePod && u.Spec.AccessMode != volume.ReadWriteOncePod {
			continue
		}
		if used, err := s.occupied(ctx, other); err != nil || used {
			return cmp.Or(err, status.Errorf(codes.FailedPrecondition, "the volume takes one writer, and is published at %q", other))
		}
	}
	return nil
}

func (s nodeService) NodeUnpublishVolume(ctx context.Context, req *pb.NodeUnpublishVolumeRequest) (*pb.NodeUnpublishVolumeResponse, error) {
	return &pb.NodeUnpublishVolumeResponse{}, s.undo(ctx, key(published, req.TargetPath), req.VolumeId, func(r record) error {
		return s.Plugin.TearDown(ctx, volume.TearDownRequest{Spec: r.Spec, TargetPath: req.TargetPath})
	})
}

// undo takes an inverse step and forgets its record. A path that is not on record for the volume is left alone.
func (s nodeService) undo(ctx context.Context, k store.Key, handle string, inverse func(record) error) error {
	if err := checkPath(k.Name); err != nil {
		return err
	}
	releasePath, err := s.hold(ctx, subject{"path", k.Name})
	if err != nil {
		return err
	}
	defer releasePath()
	r, ok := s.state.get(k)
	if !ok {
		info, err := s.Host.Mounter.Inspect(ctx, k.Name)
		if info.Mounted {
			return verdict.Refusef(volume.ErrConflict, "the driver has no record of the mount at %q: if its state was lost, unmount that by hand", k.Name)
		}
		return volume.Postpone(err)
	}
	if handle != r.Spec.Handle && handle != r.Volume {
		return nil
	}
	release, err := s.hold(ctx, subject{"volume", r.Volume})
	if err != nil {
		return err
	}
	defer release()
	if err := inverse(r); err != nil {
		return err
	}
	return s.state.forget(ctx, k)
}
