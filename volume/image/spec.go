package image

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "volkit/image"

const (
	xfs  = "xfs"
	ext4 = "ext4"

	mib         = 1 << 20
	defaultSize = 1 << 30
	minExt4Size = 2 * mib // the least that has room for a journal
	minXFSSize  = 300 * mib
	// minLargeSectorSize is the least that has room for a journal of 4 KiB blocks.
	minLargeSectorSize = 8 * mib
	maxSize            = 1 << 50
)

// Options says how to use an image. The zero value is a writable filesystem.
type Options struct {
	// Block hands holders the device itself.
	Block bool
	// FSType is "xfs" or "ext4". If it is empty, CreateVolume chooses.
	FSType       string
	MountOptions []string
	ReadOnly     bool
}

// Spec returns the spec of a volume. For CreateVolume, leave the handle empty and set the spec's Capacity.
func Spec(handle string, opts Options) *volume.Spec {
	return &volume.Spec{
		Driver: Name, Handle: handle,
		Block: opts.Block, FSType: opts.FSType, MountOptions: slices.Clone(opts.MountOptions), ReadOnly: opts.ReadOnly,
	}
}

// check refuses a spec that can never work, whatever its handle.
func check(spec *volume.Spec) error {
	switch err := spec.Validate(); {
	case err != nil:
		return err
	case spec.Driver != Name:
		return verdict.Invalidf("the spec is for %q, not %s", spec.Driver, Name)
	case spec.AccessMode == volume.ReadWriteMany:
		return verdict.Invalidf("%s", oneNode)
	case spec.Ephemeral:
		return verdict.Invalidf("an image cannot be an inline volume: create it first")
	case !spec.Block && !slices.Contains([]string{"", xfs, ext4}, spec.FSType):
		return verdict.Invalidf("the filesystem type must be xfs, ext4 or empty, not %.64q", spec.FSType)
	}
	return checkAttributes(spec)
}

const oneNode = "an image is a file on one node: use ReadWriteOnce, which admits several workloads there"

// checkKeys lets through only what Kubernetes adds by itself.
func checkKeys(what string, m map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if !addedByKubernetes(key) {
			return verdict.Invalidf("unknown %s %.64q: remove it", what, key)
		}
	}
	return nil
}

func addedByKubernetes(key string) bool {
	return strings.HasPrefix(key, "csi.storage.k8s.io/") || strings.HasPrefix(key, "storage.kubernetes.io/")
}

func isFSTypeKey(key string) bool { return strings.EqualFold(key, "fsType") }

// foldFSType copies the parameter by which older classes name a filesystem into the spec.
func foldFSType(req volume.CreateVolumeRequest) volume.CreateVolumeRequest {
	for _, key := range slices.Sorted(maps.Keys(req.Parameters)) {
		if isFSTypeKey(key) && req.Spec != nil {
			req.Spec = req.Spec.Clone()
			req.Spec.FSType = cmp.Or(req.Spec.FSType, req.Parameters[key])
		}
	}
	return req
}

func checkName(name string) error {
	if name == "" || len(name) > volume.MaxNameSize {
		return verdict.Invalidf("the name must have from 1 to %d bytes", volume.MaxNameSize)
	}
	return nil
}

func roundUp(size int64) (int64, error) {
	if size < 0 || size > maxSize {
		return 0, verdict.Refusef(volume.ErrOutOfRange, "the size must be from 0 to 1 PiB")
	}
	return (size + mib - 1) / mib * mib, nil
}

// inUse is a conflict that passes when a holder leaves.
func inUse(format string, args ...any) error {
	return verdict.Postponef(volume.ErrConflict, format, args...)
}
