package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// trial is one row of Verify. It starts with no holder, and those that it leaves are released.
type trial struct {
	name    string
	feature capability.Feature // whose "no" rules it out
	claimed capability.Verdict // if the feature's answer is not the claim
	after   string             // a trial that must have passed
	run     func(*bench) error
}

var trials = []trial{
	{"create", capability.Create, "", "", (*bench).create},
	{"write", volume.ReadWriteOnce.Feature(), "", "create", (*bench).write},
	{"share", "", capability.Unknown, "write", (*bench).share},    // CSI lets a driver refuse
	{"read-only", "", capability.Yes, "write", (*bench).readOnly}, // CSI lets no driver ignore it
	{"stats", capability.Stats, "", "create", (*bench).stats},
	{"health", capability.Health, "", "create", (*bench).health},
	{"list", capability.List, "", "create", func(b *bench) error { _, err := b.listed(); return err }},
	{"size", "", capability.Unknown, "list", (*bench).tellsSize}, // CSI lets a driver keep it to itself
	{"snapshot", capability.Snapshot, "", "write", (*bench).snapshot},
	{"restore", capability.Restore, "", "snapshot", (*bench).restore},
	{"clone", capability.Clone, "", "write", (*bench).clone},
	{"expand", capability.Expand, "", "write", func(b *bench) error { return b.expand(2*b.size, false) }},
	{"expand-online", capability.ExpandOnline, "", "expand", func(b *bench) error { return b.expand(3*b.size, true) }},
	{"block", capability.Block, "", "create", (*bench).block},
	{"ReadOnlyMany", volume.ReadOnlyMany.Feature(), "", "write", (*bench).readOnlyMany},
	{"ReadWriteMany", volume.ReadWriteMany.Feature(), "", "write", (*bench).readWriteMany},
	{"durability", "", capability.Unknown, "", func(*bench) error { return errDurability }},
}

const (
	errDurability = unseenError("verify cannot prove that data survives a power cut, or the loss of a disk or a server: what it reads back may come from a cache")
	oneNodeOnly   = "with two holders on one node; a second node was not tried"
)

// lieError is what a driver did although it said OK. unseenError is why there is no telling.
type (
	lieError    string
	unseenError string
)

func (e lieError) Error() string    { return string(e) }
func (e unseenError) Error() string { return string(e) }

// bench is the scratch volumes of one Verify.
type bench struct {
	*call
	ctx    context.Context
	class  string
	size   int64
	passed map[string]bool
	caveat string // what the present trial has to add to a pass
	noRoom error  // of the last trial that lacked it

	source           *volume.Spec
	mark, markAtSnap string // what was last written to source
}

func (b *bench) make(name string, req manager.CreateRequest) (*volume.Spec, error) {
	req.Name, req.Class = scratchPrefix+name, b.class
	if req.FromSnapshot == "" && req.FromVolume == nil {
		req.Size = b.size
	}
	return b.m.Create(b.ctx, req)
}

func (b *bench) hold(who string, spec *volume.Spec, readOnly bool) (manager.Mount, error) {
	return b.m.Acquire(b.ctx, manager.Request{Workload: scratchPrefix + who, Name: "data", Spec: spec, ReadOnly: readOnly})
}

// file is where a volume's mark goes.
func file(mnt manager.Mount) string {
	if mnt.Block {
		return mnt.Path
	}
	return filepath.Join(mnt.Path, "mark")
}

func stamp(mnt manager.Mount) (mark string, _ error) {
	f, err := os.OpenFile(file(mnt), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return "", err
	}
	mark = rand.Text()
	_, err = f.WriteString(mark)
	return mark, errors.Join(err, f.Sync(), f.Close())
}

// stampAfresh writes a new mark through a holder of its own.
func (b *bench) stampAfresh(spec *volume.Spec) (string, error) {
	mnt, err := b.hold("writer", spec, false)
	if err != nil {
		return "", err
	}
	mark, err := stamp(mnt)
	return mark, errors.Join(err, b.releaseAll(b.ctx))
}

func shows(mnt manager.Mount, mark, otherwise string) error {
	if mark == "" {
		return unseenError("an earlier write failed, so there is nothing to look for")
	}
	found := make([]byte, len(mark))
	f, err := os.Open(file(mnt))
	if err == nil {
		_, _ = io.ReadFull(f, found) // what is short differs
		_ = f.Close()
	}
	if string(found) != mark {
		return lieError(otherwise)
	}
	return nil
}

// holds reads a volume through a new holder.
func (b *bench) holds(spec *volume.Spec, mark, otherwise string) error {
	mnt, err := b.hold("reader", spec, false)
	if err != nil {
		return err
	}
	return shows(mnt, mark, otherwise)
}

func (b *bench) create() (err error) {
	if b.source, err = b.make("source", manager.CreateRequest{}); err == nil {
		b.size = max(b.size, b.source.Capacity) // drivers round up, and an expansion must ask for more than that
		b.caveat = "with volumes of " + quantity.Format(b.size)
	}
	return err
}

func (b *bench) write() (err error) {
	if b.mark, err = b.stampAfresh(b.source); err != nil {
		return err
	}
	return b.holds(b.source, b.mark, "what was written is gone at the next acquire")
}

func (b *bench) share() error {
	writer, err := b.hold("writer", b.source, false)
	if err != nil {
		return err
	}
	reader, err := b.hold("reader", b.source, false)
	if err != nil {
		return err
	}
	if b.mark, err = stamp(writer); err != nil {
		return err
	}
	return shows(reader, b.mark, "one holder does not see what another writes")
}

func (b *bench) readOnly() error {
	mnt, err := b.hold("reader", b.source, true)
	if err != nil {
		return err
	}
	if mark, err := stamp(mnt); err == nil {
		b.mark = mark
		return lieError("a read-only holder can write")
	}
	if mnt.Overruled {
		return lieError("the driver ignores read-only; volkit enforces it for its own holders")
	}
	return shows(mnt, b.mark, "a read-only holder does not see the data")
}

func (b *bench) stats() error {
	if _, err := b.hold("reader", b.source, false); err != nil {
		return err
	}
	s, err := b.m.Stats(b.ctx, scratchPrefix+"reader", "data")
	if err == nil && (s.Bytes.Total <= 0 || s.Bytes.Used > s.Bytes.Total || s.Bytes.Available > s.Bytes.Total) {
		return lieError(fmt.Sprintf("of %d bytes, %d are said to be used and %d available", s.Bytes.Total, s.Bytes.Used, s.Bytes.Available))
	}
	return err
}

func (b *bench) health() error {
	if _, err := b.hold("reader", b.source, false); err != nil {
		return err
	}
	h, err := b.m.Health(b.ctx, scratchPrefix+"reader", "data")
	if err == nil && h.Abnormal {
		return lieError("a new volume is called abnormal: " + h.Message)
	}
	return err
}

func (b *bench) listed() (volume.Volume, error) {
	all, err := b.m.ListVolumes(b.ctx, b.class)
	if i := slices.IndexFunc(all, func(v volume.Volume) bool { return v.Handle == b.source.Handle }); i >= 0 {
		return all[i], nil
	} else if err == nil {
		err = lieError("the list lacks the scratch volume")
	}
	return volume.Volume{}, err
}

func (b *bench) tellsSize() error {
	switch v, err := b.listed(); {
	case err != nil:
		return err
	case v.Size == 0:
		return errors.New("the driver gives every size as 0, so volkit assumes what it asked for")
	case v.Size < b.size:
		return lieError(fmt.Sprintf("a volume of %s is listed with %s", quantity.Format(b.size), quantity.Format(v.Size)))
	}
	return nil
}

func (b *bench) snapshot() (err error) {
	if _, err := b.m.CreateSnapshot(b.ctx, manager.SnapshotRequest{Name: scratchPrefix + "snapshot", Volume: b.source}); err != nil {
		return err
	}
	if _, err := b.m.WaitSnapshot(b.ctx, scratchPrefix+"snapshot"); err != nil {
		return err
	}
	b.markAtSnap = b.mark
	b.mark, err = b.stampAfresh(b.source) // which a restore must not show
	return err
}

func (b *bench) restore() error {
	spec, err := b.make("restore", manager.CreateRequest{FromSnapshot: scratchPrefix + "snapshot"})
	if err != nil {
		return err
	}
	return b.holds(spec, b.markAtSnap, "the restored volume does not hold what the snapshot was taken of")
}

func (b *bench) clone() error {
	spec, err := b.make("clone", manager.CreateRequest{FromVolume: b.source})
	if err != nil {
		return err
	}
	if err := b.holds(spec, b.mark, "the clone does not hold its source's data"); err != nil {
		return err
	}
	if _, err := b.stampAfresh(spec); err != nil {
		return err
	}
	return b.holds(b.source, b.mark, "writing to the clone changes its source")
}

// room is the size of the source by the kernel and, if it tells, by the driver.
func (b *bench) room() (kernel, driver int64, _ error) {
	mnt, err := b.hold("reader", b.source, false)
	if err != nil {
		return 0, 0, err
	}
	usage, err := b.n.mounter().Usage(b.ctx, mount.UsageRequest{Path: mnt.Path})
	stats, _ := b.m.Stats(b.ctx, scratchPrefix+"reader", "data") // its own trial judges it
	return usage.Bytes.Total, stats.Bytes.Total, errors.Join(err, shows(mnt, b.mark, "the data did not survive"))
}

func (b *bench) expand(size int64, online bool) error {
	kernel, driver, err := b.room()
	if err == nil && !online {
		err = b.releaseAll(b.ctx)
	}
	if err != nil {
		return err
	}
	if grown, err := b.m.Expand(b.ctx, b.source, size); err != nil {
		return err
	} else if online && grown.Pending {
		return errors.New("the filesystem follows only when it is next mounted")
	}
	kernelNow, driverNow, err := b.room()
	switch shared := kernel > 4*b.size; {
	case err != nil, kernelNow > kernel && !shared, shared && driverNow > driver && driver != kernel:
		return err
	case shared && (driver == 0 || driver == kernel):
		return unseenError("the volume is part of a larger filesystem, so its size cannot be seen")
	}
	return lieError("the driver says that the volume has " + quantity.Format(size) + ", and it has not grown")
}

func (b *bench) block() error {
	spec, err := b.make("block", manager.CreateRequest{Block: true})
	if err != nil {
		return err
	}
	mark, err := b.stampAfresh(spec)
	if err != nil {
		return err
	}
	return b.holds(spec, mark, "what was written to the device is gone at the next acquire")
}

// readOnlyMany uses the source in that mode, as a volume that is made in it can never get any data.
func (b *bench) readOnlyMany() error {
	b.caveat = oneNodeOnly
	spec := b.source.Clone()
	spec.AccessMode = volume.ReadOnlyMany
	for _, who := range []string{"reader", "other"} {
		mnt, err := b.hold(who, spec, false)
		if err != nil {
			return err
		}
		if err := shows(mnt, b.mark, "a reader does not see the data"); err != nil {
			return err
		}
		if mark, err := stamp(mnt); err == nil {
			b.mark = mark
			return lieError("a reader can write")
		}
	}
	return nil
}

func (b *bench) readWriteMany() error {
	b.caveat = oneNodeOnly
	spec, err := b.make("shared", manager.CreateRequest{AccessMode: volume.ReadWriteMany})
	if err != nil {
		return err
	}
	var mounts [2]manager.Mount
	for i, who := range []string{"writer", "other"} {
		if mounts[i], err = b.hold(who, spec, false); err != nil {
			return err
		}
	}
	for i, writer := range mounts {
		mark, err := stamp(writer)
		if err != nil {
			return err
		}
		if err := shows(mounts[1-i], mark, "one writer does not see what the other writes"); err != nil {
			return err
		}
	}
	return nil
}
