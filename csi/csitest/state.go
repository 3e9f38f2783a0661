package csitest

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/mount/mounttest"
)

const defaultSize = 16 << 20

// vol is a volume. Calls that the driver lets overlap take turns at mu, which guards all below it.
type vol struct {
	// Fixed before the volume is listed.
	handle, data string
	attributes   map[string]string
	request      *csi.CreateVolumeRequest // nil unless CreateVolume made it
	topology     []*csi.Topology
	ephemeral    bool

	size, nodeSize atomic.Int64
	holdsSlot      atomic.Bool // it counts towards AttachLimit
	dormant        atomic.Bool // it is ephemeral and not published; it is kept so that unpublish can be repeated
	server         atomic.Pointer[mounttest.Server]

	mu sync.Mutex

	mutable    map[string]string
	mountGroup string
	problems   []Problem

	// What the driver did. Mounts may have gone since: ask Driver.live.
	attachments    int
	attached       *step
	publishContext map[string]string
	staged         *step
	targets        map[string]*step
	publishes      map[string]int // by each target ever published, those not yet undone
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

func (d *Driver) volume(handle string) *vol {
	if v, ok := d.volumes.Load(handle); ok {
		return v.(*vol)
	}
	return nil
}

// lock takes the volume, if there is one.
func (v *vol) lock() (unlock func()) {
	if v == nil {
		return func() {}
	}
	v.mu.Lock()
	return v.mu.Unlock
}

// settle notes what the caller has learnt from a call, which a script may have made differ from what was done.
func (d *Driver) settle(f *flight, toldOK bool) {
	v := f.vol
	defer v.lock()()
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
	v.holdsSlot.Store(false)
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
