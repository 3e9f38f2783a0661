package manager

import (
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// checkNoUnknownUse asks the kernel about a volume that the records call unused: they may have been lost while it was held.
func (e *env) checkNoUnknownUse(key string) error {
	entries, err := e.root.List(record.VolumeDir(key))
	if err != nil {
		return volume.Postpone(err)
	}
	for _, path := range entries {
		info, err := e.root.Inspect(path)
		switch {
		case err != nil:
			return verdict.NoEffect(err)
		case kernel.ShowsVolume(info):
			return verdict.Postponef(volume.ErrConflict,
				"the volume is in use at %q, which belongs to no known holder; acquire that holder again and release it, or unmount it", e.root.Abs(path))
		case record.IsLayersPath(path) && info.Kind != mount.Missing:
			return e.refuseForUnknownFork(path)
		}
	}
	return nil
}

func (e *env) refuseForUnknownFork(layers string) error {
	return verdict.Refusef(volume.ErrConflict,
		"%q has the writes of a fork that belongs to no known holder; acquire that holder again and release it, or delete that directory", e.root.Abs(layers))
}
