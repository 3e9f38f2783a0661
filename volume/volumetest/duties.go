package volumetest

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/volume"
)

// ledger is what the caller has been told of one volume. In attached and staged, true is a step that
// succeeded and false one that failed or was undone. No entry means that this fake saw no such
// call, though another, before a restart, may have.
type ledger struct {
	attached map[string]bool // by node
	staged   map[string]bool // by path
	targets  map[string]bool // those that may be mounted

	// Guarded by Fake.mu.
	running   string
	abandoned <-chan struct{}
}

func newLedger() *ledger {
	return &ledger{attached: map[string]bool{}, staged: map[string]bool{}, targets: map[string]bool{}}
}

// undone notes an inverse, after which the step cannot be relied on unless nothing happened.
func (fl *flight) undone(steps map[string]bool, key string) {
	if fl.Err == nil || volume.MayHaveHappened(fl.Err) {
		steps[key] = false
	}
}

func (fl *flight) attachment(node string) volume.Attachment {
	return volume.Attachment{NodeID: node, PublishContext: map[string]string{"fake": filepath.Base(dataDir(fl.host, fl.Handle))}}
}

// shows reports whether the volume is known to be mounted at path.
func (fl *flight) shows(path string) bool {
	at, err := fl.host.Mounter.Inspect(fl.ctx, path)
	if err != nil || !at.Mounted {
		return false
	}
	data, err := fl.host.Mounter.Inspect(fl.ctx, dataDir(fl.host, fl.Handle))
	return err == nil && at.FileID == data.FileID
}

// Each needs function returns the duty that a call breaches, or nothing.

func (fl *flight) needsPath() string {
	if !filepath.IsAbs(fl.Path) {
		return fmt.Sprintf("the path %q must be absolute", fl.Path)
	}
	return ""
}

func (fl *flight) needsParent() string {
	return cmp.Or(fl.needsPath(), needsDir(filepath.Dir(fl.Path)))
}

func needsDir(dir string) string {
	if _, err := os.Lstat(dir); os.IsNotExist(err) {
		return fmt.Sprintf("the caller must make the directory %q", dir)
	}
	return ""
}

func (fl *flight) needsAttachment(attaches bool, a volume.Attachment) string {
	own := fl.attachment(fl.host.NodeName)
	isOwn := a.NodeID == own.NodeID && maps.Equal(a.PublishContext, own.PublishContext)
	empty := a.NodeID == "" && a.DevicePath == "" && len(a.PublishContext) == 0
	switch attached, known := fl.attached[own.NodeID]; {
	case !attaches:
	case attached && !isOwn:
		return "pass on the Attachment that Attach returned"
	case empty, isOwn && known && !attached:
		return "Attach must succeed first"
	}
	return ""
}

func (fl *flight) needsStaging(stages bool, path string) string {
	switch staged, known := fl.staged[path]; {
	case !stages && path != "":
		return "the plugin does not stage, so StagingPath must be empty"
	case !stages, staged:
	case path == "" || known || !fl.shows(path):
		return fmt.Sprintf("MountDevice must succeed first, at the StagingPath %q", path)
	default:
		fl.staged[path] = true
	}
	return ""
}

func (fl *flight) needsOneStaging() string {
	others := maps.Clone(fl.staged)
	delete(others, fl.Path)
	return fl.needsGone(others, "UnmountDevice")
}

func (fl *flight) needsDetached() string {
	if slices.Contains(slices.Collect(maps.Values(fl.attached)), true) {
		return "the volume is still attached: Detach must succeed first"
	}
	return ""
}

func (fl *flight) needsGone(paths map[string]bool, inverse string) string {
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if fl.shows(path) {
			return fmt.Sprintf("the volume is still mounted at %q: %s must succeed first", path, inverse)
		}
	}
	return ""
}
