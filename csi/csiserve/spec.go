package csiserve

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

var modes = map[pb.VolumeCapability_AccessMode_Mode]volume.AccessMode{
	pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER:        volume.ReadWriteOnce,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:   volume.ReadWriteOnce,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:  volume.ReadWriteOnce,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER: volume.ReadWriteOncePod,
	pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:    volume.ReadOnlyMany,
	pb.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER:  volume.ReadWriteMany,
	pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:   volume.ReadWriteMany,
}

var errPartial = verdict.Invalidf("a volume capability needs an access mode, and either block or mount")

// spec builds a spec. What the plugin is known not to support fails with the code unsupported.
func (s *server) spec(ctx context.Context, handle string, c *pb.VolumeCapability, attributes map[string]string, unsupported codes.Code) (*volume.Spec, error) {
	mode, known := modes[c.GetAccessMode().GetMode()]
	if !known || c.GetBlock() == nil && c.GetMount() == nil {
		return nil, errPartial
	}
	spec := &volume.Spec{
		Driver: s.Plugin.GetPluginName(), Handle: handle, Attributes: own(attributes), AccessMode: mode,
		Block: c.GetBlock() != nil, FSType: c.GetMount().GetFsType(), MountOptions: c.GetMount().GetMountFlags(),
		ReadOnly:  c.GetAccessMode().GetMode() == pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		Ephemeral: attributes[wire.KeyEphemeral] == "true",
	}
	p, err := volume.Capabilities(ctx, s.Plugin)
	if err != nil {
		return nil, volume.Postpone(err)
	}
	needs := []capability.Feature{mode.Feature()}
	if spec.Block {
		needs = append(needs, capability.Block)
	}
	for _, f := range needs {
		if a := cmp.Or(p.Filesystems[spec.FSType][f], p.Features[f]); a.Verdict == capability.No {
			return nil, status.Errorf(unsupported, "the driver does not offer %s: %s", f, a.Reason)
		}
	}
	return spec, spec.Validate()
}

// use is a volume that has been admitted, as a call wants to use it.
type use struct {
	record
	traits volume.Traits
	label  string
	group  *int64
}

// use builds and admits the spec of an attach, a stage or a publish.
func (s *server) use(ctx context.Context, handle string, c *pb.VolumeCapability, attributes map[string]string, unsupported codes.Code) (u use, err error) {
	spec, err := s.spec(ctx, handle, c, attributes, unsupported)
	if err != nil {
		return u, err
	}
	// CSI carries an SELinux label as a mount option. A plugin that mounts with labels takes it apart.
	bare := spec.Clone()
	bare.MountOptions = nil
	for _, option := range mount.SplitOptions(spec.MountOptions) {
		if value, ok := strings.CutPrefix(option, "context="); ok && u.label == "" {
			if u.label, err = strconv.Unquote(value); err == nil && validLabel(u.label) {
				continue
			}
			u.label = ""
		}
		bare.MountOptions = append(bare.MountOptions, option)
	}
	if u.record, u.traits, err = s.admit(bare); err == nil && u.label != "" && !u.traits.SELinuxMount {
		u.label = ""
		u.record, u.traits, err = s.admit(spec)
	}
	if text := c.GetMount().GetVolumeMountGroup(); err == nil && text != "" {
		gid, bad := strconv.ParseUint(text, 10, 31)
		if bad != nil {
			return u, verdict.Invalidf("volume_mount_group must be a group id, not %.32q", text)
		}
		var node volume.NodeInfo
		if node, err = s.node(ctx); node.MountGroup {
			u.group = new(int64(gid))
		}
	}
	return u, err
}

// validLabel rules out a label that could end its own quotes.
func validLabel(label string) bool {
	return label != "" && !strings.ContainsFunc(label, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' })
}

// admit refuses a spec that the plugin, or the operator, would not have.
func (s *server) admit(spec *volume.Spec) (_ record, traits volume.Traits, err error) {
	if !s.Plugin.CanSupport(spec) {
		return record{}, traits, verdict.Invalidf("plugin %q does not support this volume", spec.Driver)
	}
	if p, ok := s.Plugin.(volume.Describer); ok {
		if traits, err = p.Describe(spec); err != nil {
			return record{}, traits, &volume.Error{Err: err, NoEffect: true, Permanent: !volume.Retryable(err)}
		}
	}
	switch {
	case spec.Ephemeral && !traits.Ephemeral:
		err = verdict.Invalidf("plugin %q has no inline volumes: use a persistent one", spec.Driver)
	case traits.HostPath != "" && !s.allows(traits.HostPath):
		err = verdict.Refusef(fs.ErrPermission, "the volume's host path is not beneath a directory that the driver's operator allows")
	}
	return record{Spec: spec, Volume: cmp.Or(traits.Handle, spec.Handle)}, traits, err
}

func (s *server) allows(path string) bool {
	path, err := resolve(path)
	return err == nil && slices.ContainsFunc(s.Allow, func(dir string) bool {
		dir, err := resolve(dir)
		return err == nil && paths.Within(path, dir)
	})
}

// resolve follows the symlinks in as much of path as exists. One that leads nowhere is an error.
func resolve(path string) (string, error) {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return filepath.EvalSymlinks(path)
	}
	dir, err := resolve(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}
