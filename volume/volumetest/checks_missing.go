package volumetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
)

// checkMissingVolume takes a volume away and asks for it. A plugin may instead be meant to create
// volumes on first use. The sign of that is a Config.Spec that names a volume without making it.
func checkMissingVolume(r *rig) {
	if r.cfg.Missing != nil {
		v := r.newVolume()
		v.spec = r.cfg.Missing(r.t, r.faulty, r.plugin).Clone()
		v.staysMissing("for the volume of Config.Missing", nil)
		return
	}
	if r.newVolume().traits.Ephemeral || r.cfg.CreatesOnDemand {
		r.skip("the plugin creates volumes on first use")
	}
	// The first call of Config.Spec may also have made what all volumes share.
	before := r.files()
	v := r.newVolume()
	made := r.files().since(before)
	if v.can(capability.Create) {
		v.checkDeleted(len(made) > 0)
	} else {
		v.checkRemoved(made)
	}
}

// checkDeleted is for a plugin that creates volumes. specWrote says that Config.Spec changed files to make v.
func (v *vol) checkDeleted(specWrote bool) {
	r := v.r
	before := r.files()
	created := v.own()
	createWrote := len(r.files().since(before)) > 0
	onDemand := !specWrote && createWrote
	if !specWrote && v.can(capability.List) {
		onDemand = !slices.Contains(v.listVolumes(), v.spec.Handle)
	}
	if onDemand {
		r.skip("Config.Spec names a volume without creating it, so the plugin creates volumes on first use")
	}
	created.newHolder().fill("deleted")
	before = r.files()
	r.do(created.deletion())
	created.staysMissing("for a volume that was deleted", before.since(r.files()))
	if v.can(capability.Snapshot) {
		created.refusesToSnapshot(newName(), "of a volume that does not exist")
	}
}

// checkRemoved is for a plugin whose volumes are made by others: here by Config.Spec, which made the given files.
func (v *vol) checkRemoved(made []string) {
	r := v.r
	i := slices.IndexFunc(made, func(path string) bool { return filepath.Base(path) == v.spec.Handle })
	// A handle that is a path never matches: it may be meant as a host path, which is created if need be.
	if i < 0 || len(r.baseline) > 0 {
		r.skip("the suite cannot take a volume away: set Config.Missing, unless the plugin creates volumes on first use")
	}
	r.sure(os.Rename(made[i], made[i]+".away"))
	v.staysMissing("for a volume whose storage was removed", made[i:i+1])
}

// staysMissing checks that a holder cannot have v, whose storage was in the files that are gone.
func (v *vol) staysMissing(scene string, gone []string) {
	r := v.r
	r.scene = scene
	// A step that fails may leave what a repeat takes for the volume.
	for range 2 {
		h := v.newHolder()
		r.faulty.takeMounts()
		if !h.tryAcquire() {
			continue
		}
		empty := h.file() == ""
		excused := r.fakeMountedAnyway(gone)
		h.release()
		switch {
		case empty:
			r.skip("the plugin makes no target")
		case excused:
			r.skip("the fake mounts any source, even a missing one: set Config.Machine to mounttest.Kernel for this check")
		}
		r.failf("every step succeeded")
	}
}

// fakeMountedAnyway reports whether the plugin left it to Mount to find a volume missing, which the fake cannot.
func (r *rig) fakeMountedAnyway(gone []string) bool {
	_, fake := r.m.(fakeMachine)
	needsSource := slices.ContainsFunc(r.faulty.takeMounts(), func(req mount.MountRequest) bool { return req.FSType != "tmpfs" })
	remade := slices.ContainsFunc(gone, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
	return fake && needsSource && !remade
}

// fileSizes has the size of each path, or 0 for a directory.
type fileSizes map[string]int64

// files looks where tests keep storage: in the machine's directory and the test's temporary ones.
func (r *rig) files() fileSizes {
	if r.tempRoot == "" {
		r.tempRoot = filepath.Dir(r.t.TempDir())
	}
	sizes := fileSizes{}
	for _, root := range []string{r.m.Dir(), r.tempRoot} {
		// What cannot be read is no evidence either way.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil {
				sizes[path] = sizeOf(entry)
			}
			return nil
		})
	}
	return sizes
}

func sizeOf(entry fs.DirEntry) int64 {
	info, err := entry.Info()
	if err != nil || info.IsDir() {
		return 0
	}
	return info.Size()
}

// since returns the paths that other lacks, or has with another size, parents first.
func (s fileSizes) since(other fileSizes) (paths []string) {
	for path, size := range s {
		if otherSize, ok := other[path]; !ok || otherSize != size {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
