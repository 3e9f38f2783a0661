package image_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// longCopy is a snapshot, or a clone, that its caller has given up on while the source is frozen.
type longCopy struct {
	*rig
	source  *use
	call    func(context.Context) (id string, err error)
	freezes atomic.Int32
	resume  chan struct{}
}

func startLongCopy(r *rig, what string) *longCopy {
	r.moveTo("tmpfs", "32m")
	c := &longCopy{rig: r, source: r.up(r.create("v", "ext4")).write("kept"), resume: make(chan struct{})}
	ctx, giveUp := context.WithCancel(r.ctx)
	r.restart(spy{r.disks, func() {
		c.freezes.Add(1)
		giveUp()
		select {
		case <-c.resume:
		case <-r.ctx.Done():
		}
	}})
	r.Cleanup(func() { _ = r.p.Close() })
	c.call = func(ctx context.Context) (string, error) {
		if what == "snapshot" {
			made, err := r.p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: "copy", Spec: c.source.spec})
			return made.ID, err
		}
		from := volume.Source{Volume: c.source.spec.Handle}
		made, err := r.p.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "copy", Spec: template("ext4", 0), Source: from})
		return made.Handle, err
	}
	_, err := c.call(ctx)
	r.ErrorIs(err, volume.ErrPending)
	r.True(volume.MayHaveHappened(err))
	r.True(c.running())
	return c
}

func (c *longCopy) running() bool {
	_, running := c.p.CopyProgress("copy")
	return running
}

// briefly returns a context for a call that has to wait.
func (c *longCopy) briefly() context.Context {
	ctx, cancel := context.WithTimeout(c.ctx, 30*time.Millisecond)
	c.Cleanup(cancel)
	return ctx
}

// target reads the id of the copy from its draft.
func (c *longCopy) target() string {
	drafts, err := os.ReadDir(filepath.Join(c.dir, "tmp"))
	c.NoError(err)
	name := drafts[0].Name()
	return name[:len(name)-len(filepath.Ext(name))]
}

func (c *longCopy) leftNothing() {
	c.Helper()
	c.False(c.running())
	c.False(c.frozen(c.source.target))
	c.noLeftovers()
	images, err := filepath.Glob(filepath.Join(c.dir, "*", "*", "image"))
	c.NoError(err)
	c.Equal([]string{c.file(c.source.spec)}, images)
}

func TestCopyOutlastsItsCallers(t *testing.T) {
	each(t, "snapshot clone", func(r *rig, what string) {
		c := startLongCopy(r, what)
		_, err := c.call(c.briefly())
		r.ErrorIs(err, context.DeadlineExceeded)
		close(c.resume)
		id, err := c.call(r.ctx)
		r.NoError(err)
		r.EqualValues(1, c.freezes.Load())
		stopped, err := r.p.CancelCopy(r.ctx, "copy")
		r.NoError(err)
		r.False(stopped, "it has ended")

		from := volume.Source{Snapshot: id}
		if what == "clone" {
			from = volume.Source{Volume: id}
		}
		r.up(r.copyOf("restored", template("ext4", 0), from)).reads("kept")
		r.False(r.frozen(c.source.target))
		r.noLeftovers()
	})
}

func TestCallsOnTheSourceWaitForTheCopy(t *testing.T) {
	r := newRig(t)
	c := startLongCopy(r, "snapshot")
	u := c.source
	_, expandErr := r.p.ExpandVolume(c.briefly(), volume.ExpandVolumeRequest{Spec: u.spec, Size: 32 * mib})
	second := volume.CreateSnapshotRequest{Name: "second", Spec: u.spec}
	_, secondErr := r.p.CreateSnapshot(c.briefly(), second)
	for name, err := range map[string]error{
		"expand":   expandErr,
		"snapshot": secondErr,
		"teardown": r.p.TearDown(c.briefly(), volume.TearDownRequest{Spec: u.spec, TargetPath: u.target}),
		"unstage":  r.p.UnmountDevice(c.briefly(), volume.UnmountDeviceRequest{Spec: u.spec, StagingPath: u.staging}),
		"detach":   r.p.Detach(c.briefly(), volume.DetachRequest{Spec: u.spec}),
		"delete":   r.p.DeleteVolume(c.briefly(), volume.DeleteVolumeRequest{Spec: u.spec}),
	} {
		r.ErrorIs(err, context.DeadlineExceeded, name)
	}
	r.Positive(u.total())
	r.True(r.frozen(u.target))
	_, err := r.snapshot("copy", r.create("other", "block"))
	r.ErrorIs(err, volume.ErrConflict)

	close(c.resume)
	_, err = r.p.CreateSnapshot(r.ctx, second)
	r.NoError(err)
	id, err := c.call(r.ctx)
	r.NoError(err)
	r.EqualValues(2, c.freezes.Load())
	u.down()
	r.NoError(r.delete(u.spec))
	r.up(r.copyOf("restored", template("ext4", 0), volume.Source{Snapshot: id})).reads("kept")
}

func TestStoppedCopyLeavesNothing(t *testing.T) {
	each(t, "snapshot clone", func(r *rig, what string) {
		c := startLongCopy(r, what)
		id := c.target()
		remove := func(ctx context.Context) error {
			if what == "snapshot" {
				return r.p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: id})
			}
			return r.p.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: image.Spec(id, image.Options{})})
		}
		r.Eventually(func() bool { return errors.Is(remove(c.briefly()), volume.ErrPending) }, time.Minute, time.Millisecond)
		close(c.resume)
		r.Eventually(func() bool { return !c.running() }, time.Minute, time.Millisecond)
		c.leftNothing()
		r.NoError(remove(r.ctx))
	})
}

func TestCancelCopy(t *testing.T) {
	r := newRig(t)
	c := startLongCopy(r, "snapshot")
	_, err := r.p.CreateSnapshot(c.briefly(), volume.CreateSnapshotRequest{Name: "queued", Spec: c.source.spec})
	r.ErrorIs(err, volume.ErrPending)
	stopped, err := r.p.CancelCopy(r.ctx, "queued")
	r.NoError(err)
	r.True(stopped)

	_, err = r.p.CancelCopy(c.briefly(), "copy")
	r.ErrorIs(err, volume.ErrPending)
	close(c.resume)
	_, err = r.p.CancelCopy(r.ctx, "copy")
	r.NoError(err)
	c.leftNothing()
	_, err = c.call(r.ctx)
	r.NoError(err, "a cancellation is no failure to report")
}

func TestRepeatOfAFinishedCopyCannotBeCancelled(t *testing.T) {
	r := newRig(t)
	from := volume.Source{Volume: r.create("origin", "ext4").Handle}
	clone := r.up(r.copyOf("clone", template("ext4", 0), from))
	var stopped bool
	r.restart(spy{r.disks, func() { // the clone's lock is held, so the repeat has to wait
		ctx, cancel := context.WithTimeout(r.ctx, 30*time.Millisecond)
		defer cancel()
		_, _ = r.p.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "clone", Spec: template("ext4", 0), Source: from})
		stopped, _ = r.p.CancelCopy(r.ctx, "clone")
	}})
	_, err := r.snapshot("s", clone.spec)
	r.NoError(err)
	r.False(stopped)
}

func TestCloseStopsCopies(t *testing.T) {
	r := newRig(t)
	c := startLongCopy(r, "clone")
	closed := make(chan error)
	go func() { closed <- r.p.Close() }()
	r.Eventually(func() bool {
		_, err := c.call(c.briefly())
		return !errors.Is(err, context.DeadlineExceeded)
	}, time.Minute, time.Millisecond)
	close(c.resume)
	r.NoError(<-closed)
	c.leftNothing()
}

func TestFailedCopyTellsTheNextRepeat(t *testing.T) {
	r := newRig(t)
	c := startLongCopy(r, "snapshot")
	filler := filepath.Join(r.dir, "filler")
	r.Error(os.WriteFile(filler, make([]byte, 32*mib), 0o600))
	close(c.resume)
	r.Eventually(func() bool { return !c.running() }, time.Minute, time.Millisecond)
	c.leftNothing()
	r.NoError(os.Remove(filler))

	_, err := c.call(r.ctx)
	r.ErrorIs(err, volume.ErrExhausted)
	r.False(volume.MayHaveHappened(err))
	_, err = c.call(r.ctx)
	r.NoError(err)
}

func TestWhileThawedWaitsForTheThaw(t *testing.T) {
	r := newSerialRig(t)
	c := startLongCopy(r, "snapshot")
	go close(c.resume)
	image.WhileThawed(func() { r.False(r.frozen(c.source.target)) })
}
