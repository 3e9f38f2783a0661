package manager_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// object is a volume or a snapshot in the plugin's storage system.
type object struct {
	handle     string
	key        string // the name that the plugin was sent
	name       string // the name that the caller chose
	source     volume.Source
	born       time.Time
	size       int64
	filesystem int64 // how much of size it uses
	content    int   // stands for its data, which a copy takes over
	ready      bool
	retain     bool // its class says so
	deleted    bool
	caller     *life // has a call in flight

	// What callers have been told.
	spec         *volume.Spec
	acknowledged bool
	kept         bool            // a delete has forgotten it, and said so
	promised     int64           // the greatest size that was acknowledged
	refused      map[int64]*life // sizes, each with the life that alone knows of the refusal, or nil if all must
}

func modelClasses() capability.Classes {
	classes := classesFor("model")
	retain := capability.StorageClass{Name: "retain", Provisioner: "model", AllowVolumeExpansion: true, ReclaimPolicy: capability.Retain}
	classes.Storage = append(classes.Storage, retain)
	return classes
}

var modelCapabilities = &capability.Provisioner{Features: map[capability.Feature]capability.Answer{
	capability.Clone:        {Verdict: capability.Yes},
	capability.ExpandOnline: {Verdict: capability.Yes},
}}

func (*life) Capabilities(context.Context) (*capability.Provisioner, error) {
	return modelCapabilities, nil
}

// addVolume gives o data that tells it from every other volume.
func (w *world) addVolume(o *object) error {
	o.refused = map[int64]*life{}
	d := &driverState{object: o, data: filepath.Join(w.machine.Dir(), o.handle), targets: map[string]*belief{}}
	w.volumes[o.handle] = d
	if err := os.Mkdir(d.data, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.data, "canary"), []byte(o.handle), 0o600)
}

// object finds by handle. It and the methods down to addObject need w.mu.
func (w *world) object(handle string) *object {
	for _, o := range w.objects {
		if o.handle == handle {
			return o
		}
	}
	return w.volumes[handle].object
}

// madeFor returns what an earlier create with that key has made, or nil.
func (w *world) madeFor(key string) *object {
	for _, o := range w.objects {
		if o.key == key && !o.deleted {
			return o
		}
	}
	return nil
}

func (w *world) addObject(key, name string) *object {
	if w.claims[name] == nil { // a name of the inventory's, which may pass from one object to another
		w.claims[name] = &claim{forced: true}
	}
	for _, other := range w.objects {
		twin := other.name == name && !other.deleted && !other.retain
		w.demand(!twin || w.claims[name].forced, "%s is made twice", name)
	}
	o := &object{handle: fmt.Sprint(name, len(w.objects)), key: key, name: name, born: time.Now()}
	w.objects = append(w.objects, o)
	return o
}

// serve plays a call that mounts nothing. subject is the handle of what it must have to itself, if
// anything. begin checks the request as it arrives, and act carries it out.
func (l *life) serve(ctx context.Context, op, subject string, begin func(fault string), act func(fault string) error) error {
	w := l.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.dead {
		return errDead
	}
	if subject != "" {
		defer l.occupy(op, w.object(subject))()
	}
	fault := w.nextFault(op, subject)
	begin(fault)
	if fault == refuse {
		return volume.Refuse(errors.New("refused"))
	}
	if err := l.travel(ctx, fault); err != nil {
		return err
	}
	if err := act(fault); err != nil {
		return err
	}
	if fault == late {
		return context.DeadlineExceeded
	}
	return l.reply(fault)
}

// CreateVolume lies by making a volume that is too small.
func (l *life) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (made volume.Volume, err error) {
	w := l.w
	var source *object
	err = l.serve(ctx, "create", req.Source.Volume, func(string) {
		if req.Source != (volume.Source{}) {
			source = w.object(req.Source.Volume + req.Source.Snapshot)
			w.demand(req.Source.Snapshot == "" || source.ready, "restore of %s, which is not ready", source.handle)
		}
	}, func(fault string) (err error) {
		o := w.madeFor(req.Name)
		if o == nil {
			o = w.addObject(req.Name, req.Spec.Name)
			o.source = req.Source
			o.retain = req.Spec.Class == "retain"
			o.size = req.Spec.Capacity
			if fault == lie {
				o.size--
			}
			o.filesystem = o.size
			if source != nil {
				w.demand(!source.deleted, "%s was deleted while %s was still to be made from it", source.handle, o.name)
				o.content = source.content
				o.filesystem = min(o.size, source.filesystem)
			}
			err = w.addVolume(o)
		}
		made = volume.Volume{Handle: o.handle, Size: o.size, Source: o.source}
		return err
	})
	return made, err
}

// CreateSnapshot lies by not being ready yet.
func (l *life) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (made volume.Snapshot, err error) {
	w := l.w
	err = l.serve(ctx, "snapshot", req.Spec.Handle, func(string) {}, func(fault string) error {
		o := w.madeFor(req.Name)
		if o == nil {
			source := w.object(req.Spec.Handle)
			o = w.addObject(req.Name, req.Parameters["csi.storage.k8s.io/volumesnapshot/name"])
			w.demand(!source.deleted, "%s was deleted while %s was still to be made from it", source.handle, o.name)
			o.source.Volume = source.handle
			o.content = source.content
			o.size = source.size
			o.filesystem = source.filesystem
		}
		o.ready = o.ready || fault != lie
		made = volume.Snapshot{ID: o.handle, Volume: o.source.Volume, Size: o.size, Ready: o.ready}
		return nil
	})
	return made, err
}

func (l *life) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	return l.destroy(ctx, req.Spec.Handle)
}

func (l *life) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	return l.destroy(ctx, req.ID)
}

func (l *life) destroy(ctx context.Context, handle string) error {
	w := l.w
	return l.serve(ctx, "delete", handle, func(string) {}, func(string) error {
		o := w.object(handle)
		w.demand(!o.retain || !o.acknowledged, "delete of %s, which its class retains", handle)
		for name, u := range w.users {
			w.demand(!u.live || u.handle != handle, "delete of %s, which %s holds", handle, name)
		}
		d := w.volumes[handle]
		if d != nil {
			w.demand(len(d.owes()) == 0, "delete of %s before the inverse of %v", handle, d.owes())
		}
		o.deleted = true
		return nil
	})
}
