package hostpath

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "volkit/hostpath"

const typeKey = "type"

// Type is what must be at the path, once symlinks are followed. The values are Kubernetes'.
type Type string

// The types of host path.
const (
	// Unset accepts whatever exists, and is otherwise DirectoryOrCreate.
	Unset Type = ""
	// DirectoryOrCreate makes a missing directory, and its parents, with mode 0755.
	DirectoryOrCreate Type = "DirectoryOrCreate"
	Directory         Type = "Directory"
	// FileOrCreate makes a missing file, but not its directory, with mode 0644.
	FileOrCreate Type = "FileOrCreate"
	File         Type = "File"
	Socket       Type = "Socket"
	CharDevice   Type = "CharDevice"
	BlockDevice  Type = "BlockDevice"
)

var kinds = map[Type]mount.Kind{
	DirectoryOrCreate: mount.Directory,
	Directory:         mount.Directory,
	FileOrCreate:      mount.File,
	File:              mount.File,
	Socket:            mount.Socket,
	CharDevice:        mount.CharDevice,
	BlockDevice:       mount.BlockDevice,
}

// Options says how to use a path. The zero value accepts whatever is there.
type Options struct {
	Type     Type
	ReadOnly bool
}

// Spec returns the spec of the absolute path on the host. It sets Block for a BlockDevice.
func Spec(path string, opts Options) *volume.Spec {
	spec := &volume.Spec{Driver: Name, Handle: path, Block: opts.Type == BlockDevice, ReadOnly: opts.ReadOnly}
	if opts.Type != Unset {
		spec.Attributes = map[string]string{typeKey: string(opts.Type)}
	}
	return spec
}

func parse(spec *volume.Spec) (path string, typ Type, err error) {
	if err := spec.Validate(); err != nil {
		return "", "", err
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Attributes)) {
		if key != typeKey {
			return "", "", verdict.Invalidf("unknown attribute %q: a hostpath takes only %q", key, typeKey)
		}
	}
	typ = Type(spec.Attributes[typeKey])
	if spec.Block && typ == Unset {
		typ = BlockDevice
	}
	switch _, known := kinds[typ]; {
	case spec.Driver != Name:
		err = verdict.Invalidf("the spec is for %q, not %s", spec.Driver, Name)
	case !filepath.IsAbs(spec.Handle):
		err = verdict.Invalidf("the handle %q must be an absolute path", spec.Handle)
	case spec.FSType != "" || len(spec.MountOptions) > 0:
		err = verdict.Invalidf("a hostpath takes no filesystem type and no mount options")
	case !known && typ != Unset:
		err = verdict.Invalidf("%s must be empty or one of %v", typeKey, slices.Sorted(maps.Keys(kinds)))
	case spec.Block && typ != BlockDevice:
		err = verdict.Invalidf("the %s of a block volume must be empty or %s", typeKey, BlockDevice)
	}
	return filepath.Clean(spec.Handle), typ, err
}
