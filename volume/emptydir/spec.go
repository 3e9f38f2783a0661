package emptydir

import (
	"maps"
	"slices"
	"strconv"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "volkit/emptydir"

const (
	mediumKey = "medium"
	sizeKey   = "sizeLimit"
	inMemory  = "Memory"
)

// Options describes a scratch volume. The zero value is a directory on disk.
type Options struct {
	// Memory asks for a tmpfs.
	Memory bool
	// Size limits a tmpfs, in bytes, which the kernel rounds up to whole pages. Zero leaves
	// the kernel's limit, half of RAM. A size on disk is refused, as nothing would enforce it.
	Size int64
}

// Spec returns the spec of a scratch volume.
func Spec(opts Options) *volume.Spec {
	spec := &volume.Spec{Driver: Name}
	if opts != (Options{}) {
		spec.Attributes = map[string]string{}
	}
	if opts.Memory {
		spec.Attributes[mediumKey] = inMemory
	}
	if opts.Size != 0 {
		spec.Attributes[sizeKey] = strconv.FormatInt(opts.Size, 10)
	}
	return spec
}

func parse(spec *volume.Spec) (Options, error) {
	if err := spec.Validate(); err != nil {
		return Options{}, err
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Attributes)) {
		if key != mediumKey && key != sizeKey {
			return Options{}, verdict.Invalidf("unknown attribute %q: an emptydir takes %q and %q", key, mediumKey, sizeKey)
		}
	}
	medium := spec.Attributes[mediumKey]
	size, ok := parseSize(spec.Attributes[sizeKey])
	var err error
	switch {
	case spec.Driver != Name:
		err = verdict.Invalidf("the spec is for %q, not %s", spec.Driver, Name)
	case spec.Block:
		err = verdict.Invalidf("an emptydir cannot be a block device")
	case spec.FSType != "" || len(spec.MountOptions) > 0:
		err = verdict.Invalidf("an emptydir takes no filesystem type and no mount options")
	case medium != "" && medium != inMemory:
		err = verdict.Invalidf("%s must be %q, or empty for disk", mediumKey, inMemory)
	case !ok:
		err = verdict.Invalidf("%s must be a whole number of bytes, such as 1048576 or 64Mi", sizeKey)
	case size > 0 && medium == "":
		err = verdict.Invalidf("%s cannot be enforced on disk: remove it, or set %s to %q", sizeKey, mediumKey, inMemory)
	}
	return Options{Memory: medium == inMemory, Size: size}, err
}

// parseSize drops the cause of a failure, which may repeat part of the attribute's value.
func parseSize(text string) (size int64, ok bool) {
	if text == "" || text == "0" {
		return 0, true
	}
	size, err := quantity.Parse(text)
	return size, err == nil
}
