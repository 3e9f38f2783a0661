package manager

import (
	"errors"
	"fmt"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
)

// errStale means that the plugin believes in a mount that is not there, which only the step's inverse cures.
var errStale = fmt.Errorf("%w", ErrNotMounted)

// check compares a step's record with the kernel. It returns nil if the step is intact,
// kernel.ErrGone if it should be taken, and otherwise what is wrong or why there is no telling.
func (op *operation) check(path string, step record.Step) (kernel.Resolved, error) {
	found, err := op.root.Compare(path, step, op.boot)
	switch {
	case !errors.Is(err, kernel.ErrReplaced):
		return found, err
	case op.showsBareStaging(found):
		return found, errBareStaging(found)
	case found.Mounted && !found.Linked:
		return found, verdict.Refusef(ErrForeignMount, "%q no longer shows this volume; unmount what is there, or release the holder", found.Path)
	}
	return found, kernel.ErrGone
}

// isIntact is check for a caller that can take the step: one that is gone is no error.
func (op *operation) isIntact(path string, step record.Step) (found kernel.Resolved, intact bool, err error) {
	found, err = op.check(path, step)
	if errors.Is(err, kernel.ErrGone) {
		return found, false, nil
	}
	return found, err == nil, err
}

// verifyStaged judges the staging path after the plugin has said OK, and returns the step to record. Staging need not be a mount.
func (op *operation) verifyStaged() (record.Step, error) {
	v := op.volume
	path := op.root.Abs(v.Staging)
	info, err := op.root.Inspect(v.Staging)
	switch {
	case err != nil:
		return record.Step{}, err
	case info.Mounted:
		return kernel.Done(info, op.boot), op.root.Probe(path)
	case v.Stage.Mounted:
		return record.Step{}, verdict.Postponef(errStale, "the plugin says it staged %q, and the mount that it had there has not come back", path)
	}
	return record.Step{State: record.Done, Boot: op.boot}, nil
}

// verifyPublished judges a target after the plugin has said OK.
func (op *operation) verifyPublished(h *holder) (kernel.Resolved, error) {
	target, err := op.root.Resolve(h.Target)
	missing := target.Kind == mount.Missing
	mustMount := !op.usage.Traits.Unmounted
	switch {
	case err != nil:
		return target, err
	case missing && !mustMount:
		return target, nil
	case missing || mustMount && !target.ShowsVolume():
		return target, verdict.Postponef(errStale, "the plugin says it published %q, and the kernel shows no mount there; "+
			"a driver in another mount namespace needs the root at the same path, on a mount with shared propagation", op.root.Abs(h.Target))
	case op.showsBareStaging(target):
		return target, errBareStaging(target)
	case op.usage.Spec.Block && target.Kind != mount.BlockDevice:
		return target, verdict.Refusef(errors.ErrUnsupported, "a block device was asked for, and the plugin published a %v", target.Kind)
	}
	return target, op.root.Probe(target.Path)
}

// showsBareStaging reports whether a target is the staging directory without its mount: the host's own disk.
func (op *operation) showsBareStaging(target kernel.Resolved) bool {
	v := op.volume
	if !v.Stage.Mounted {
		return false
	}
	// A staging mount that was adopted has never been seen bare, until it goes.
	if v.BareStaging == 0 && target.FileID != v.Stage.FileID {
		staging, err := op.root.Inspect(v.Staging)
		if err == nil && !staging.Mounted {
			op.update(nil, func() { v.BareStaging = staging.FileID })
		}
	}
	return target.FileID == v.BareStaging
}

func errBareStaging(target kernel.Resolved) error {
	return verdict.Postponef(errStale, "the plugin published the empty staging directory at %q", target.Path)
}

// checkFailedRepair refuses to publish over a target that an earlier, failed repair has left showing something unknown.
func (op *operation) checkFailedRepair(h *holder) error {
	if h.Publish.State != record.InDoubt || op.usage.Traits.Ephemeral {
		return nil
	}
	target, err := op.root.Resolve(h.Target)
	if err == nil && op.showsUnknownMount(h, target) {
		return verdict.Postponef(errStale, "%q shows something unknown", target.Path)
	}
	return nil
}

// showsUnknownMount reports whether a target in doubt shows what neither it nor the staging path did.
// That may be a repair's work or a foreign mount, and a plugin says OK over either.
func (op *operation) showsUnknownMount(h *holder, target kernel.Resolved) bool {
	last := h.Publish
	wasMounted := last.State == record.InDoubt && last.Boot == op.boot && last.Mounted
	known := target.FileID == last.FileID || target.IsOn(last.MountID) || target.FileID == op.volume.Stage.FileID
	return wasMounted && target.Mounted && !target.Linked && !known
}
