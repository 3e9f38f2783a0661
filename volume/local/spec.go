package local

import (
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "volkit/local"

// Options says how to use a path. The zero value suits a directory, and a device with any filesystem or none.
type Options struct {
	// Block hands holders the device itself.
	Block bool
	// FSType is the filesystem that a device must have, or gets if it is blank. If empty,
	// any is accepted, and a blank device gets ext4. It means nothing to a directory.
	FSType string
	// MountOptions are for a device's filesystem. A directory takes none.
	MountOptions []string
	ReadOnly     bool
}

// Spec returns the spec of the directory or block device at an absolute path.
func Spec(path string, opts Options) *volume.Spec {
	return &volume.Spec{
		Driver: Name, Handle: path,
		Block: opts.Block, FSType: opts.FSType, MountOptions: slices.Clone(opts.MountOptions), ReadOnly: opts.ReadOnly,
	}
}

// parse returns the spec's path, cleaned.
func parse(spec *volume.Spec) (string, error) {
	switch err := spec.Validate(); {
	case err != nil:
		return "", err
	case spec.Driver != Name:
		return "", verdict.Invalidf("the spec is for %q, not %s", spec.Driver, Name)
	case !filepath.IsAbs(spec.Handle):
		return "", verdict.Invalidf("the handle %q must be the absolute path of a directory or block device", spec.Handle)
	case len(spec.Attributes) > 0:
		return "", verdict.Invalidf("a local volume takes no attributes")
	}
	return filepath.Clean(spec.Handle), nil
}
