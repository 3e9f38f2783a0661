package csitest

import (
	"context"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// vol is a volume. All below busy belongs to the call that has entered.
type vol struct {
	data       string
	attributes map[string]string

	mu   sync.Mutex
	busy *flight

	// What the driver did. Mounts may have gone since: ask Driver.live.
	attachments    int
	attached       *step
	publishContext map[string]string
	staged         *step
	targets        map[string]*step
	lastPublished  *csi.VolumeCapability
	devices        map[bool]string // by read-only

	// What the caller was told, and so may rely on.
	toldAttached bool
	toldStaged   *step
	tried        map[string]bool // targets that the driver may have created
}

// step is an attach, stage or publish.
type step struct {
	path       string
	capability *csi.VolumeCapability
	readOnly   bool
	boot       string
	bare       bool // it mounted nothing, so only a reboot undoes it
}

// enter takes the volume for f, or returns the call that has it.
func (v *vol) enter(f *flight) (earlier *flight) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if earlier = v.busy; earlier == nil {
		v.busy = f
	}
	return earlier
}

func (v *vol) leave(f *flight) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.busy = nil
	f.abandoned = f.caller.Err() != nil
	close(f.done)
}

// settle notes what the caller has learnt from a call, which a script may have made differ from what was done.
func (d *Driver) settle(f *flight, toldOK bool) {
	v := f.vol
	if _, ok := f.Request.(*csi.NodePublishVolumeRequest); ok {
		v.tried[f.Path] = true
	}
	if !toldOK {
		return
	}
	switch req := f.Request.(type) {
	case *csi.ControllerPublishVolumeRequest:
		v.toldAttached = true
	case *csi.ControllerUnpublishVolumeRequest:
		v.detach()
	case *csi.NodeStageVolumeRequest:
		v.toldStaged = &step{path: f.Path, capability: req.GetVolumeCapability(), boot: d.disk.boot()}
	case *csi.NodeUnstageVolumeRequest:
		v.unstage(f.Path)
	case *csi.NodeUnpublishVolumeRequest:
		delete(v.targets, f.Path)
	}
}

func (v *vol) detach() {
	v.attached, v.publishContext, v.toldAttached, v.toldStaged = nil, nil, false, nil
}

func (v *vol) unstage(path string) {
	if v.staged.at(path) {
		v.staged = nil
	}
	if v.toldStaged.at(path) {
		v.toldStaged = nil
	}
}

func (s *step) at(path string) bool { return s != nil && s.path == path }

// live says whether a stage or publish is still in effect.
func (d *Driver) live(ctx context.Context, s *step) bool {
	switch {
	case s == nil:
		return false
	case s.bare:
		return s.boot == d.disk.boot()
	}
	return d.disk.mounted(ctx, s.path)
}

// otherTarget returns a target other than except at which v is still published, or nil.
func (d *Driver) otherTarget(ctx context.Context, v *vol, except string) *step {
	for path, target := range v.targets {
		if path == except {
			continue
		}
		if d.live(ctx, target) {
			return target
		}
		delete(v.targets, path)
	}
	return nil
}

// taken says whether a volume other than v is mounted at path.
func (d *Driver) taken(ctx context.Context, v *vol, path string) bool {
	owner, ok := d.owners.Load(path)
	return ok && owner != v && d.disk.mounted(ctx, path)
}
