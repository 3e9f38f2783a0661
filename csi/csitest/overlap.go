package csitest

import (
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// reverse maps each call that a late one can outlast to the call that undoes it.
var reverse = map[string]string{"NodeStageVolume": "NodeUnstageVolume", "NodePublishVolume": "NodeUnpublishVolume"}

// subject names what a call must have to itself, if anything. What was created goes by its name,
// so that a repeat of its creation meets the calls that use its id.
func (d *Driver) subject(f *flight) string {
	d.catalog.Lock()
	defer d.catalog.Unlock()
	switch f.Request.(type) {
	case volumeRequest:
		if v := d.volume(f.Handle); v != nil && v.request != nil {
			return "CreateVolume " + v.request.GetName()
		}
		return "volume " + f.Handle
	case namedRequest:
		return f.Method + " " + f.Name
	case *csi.DeleteSnapshotRequest, *csi.DeleteVolumeGroupSnapshotRequest, *csi.GetVolumeGroupSnapshotRequest:
		if s := d.snapshots[f.Snapshot]; s != nil && s.Group == "" {
			return "CreateSnapshot " + s.Name
		}
		if g := d.groups[f.Snapshot]; g != nil {
			return "CreateVolumeGroupSnapshot " + g.name
		}
		return "snapshot " + f.Snapshot
	}
	return ""
}

// enter admits f as a call on subject, or returns the answer to a call that finds it busy.
func (d *Driver) enter(f *flight, subject string) (leave func(), err error) {
	f.done = make(chan struct{})
	lax := f.cfg.has(LateStage, StacksMounts)
	d.mu.Lock()
	earlier := d.flights[subject]
	if lax || len(earlier) == 0 {
		d.flights[subject] = append(slices.Clip(earlier), f)
	}
	d.mu.Unlock()

	if i := slices.IndexFunc(earlier, (*flight).awaited); i >= 0 {
		err = d.report(f, broke(codes.Aborted, "a volume, snapshot or name takes one call at a time: wait for the answer to %s", earlier[i].Method).toleratedIf(lax))
	} else if len(earlier) > 0 && !lax {
		err = status.Errorf(codes.Aborted, "an earlier %s is still in progress", earlier[0].Method)
	}
	if err != nil {
		if f.cfg.has(BusyAsInternal) {
			err = errBusy
		}
		return nil, err
	}
	for _, e := range earlier {
		if reverse[e.Method] == f.Method && e.Path == f.Path {
			e.overtaken.Store(true)
		}
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.flights[subject] = slices.DeleteFunc(slices.Clone(d.flights[subject]), func(other *flight) bool { return other == f })
		if len(d.flights[subject]) == 0 {
			delete(d.flights, subject)
		}
		f.abandoned = f.caller.Err() != nil
		close(f.done)
	}, nil
}

// goneWithin is how long the news that a caller gave up may lag behind its next call,
// which can come on another connection.
const goneWithin = 250 * time.Millisecond

// awaited says whether somebody still waited for f's answer. Only then is overlapping it a breach.
func (f *flight) awaited() bool {
	select {
	case <-f.caller.Done():
	case <-time.After(goneWithin):
	}
	gone := f.caller.Err() != nil
	select {
	case <-f.done: // an answered call's context ends too
		gone = f.abandoned
	default:
	}
	return !gone
}
