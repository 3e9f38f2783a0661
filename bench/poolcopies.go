package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/manager"
)

// poolCopies copies volumes that are held, and so have to be frozen.
func poolCopies(b *bench, name string) {
	im := b.images()
	defer im.end()
	filled := func(size int64) (volume, data string) {
		volume, dir := im.hold(poolClass, size)
		return volume, writeData(dir, size)
	}
	large, data := filled(b.bytes(4 * gib))
	small, _ := filled(b.bytes(64 * mib))

	snapshot := func(volume string) (undo func()) {
		copied := im.newName()
		must(im.CreateSnapshot(ctx, manager.SnapshotRequest{Name: copied, Volume: must(im.Volume(volume))}))
		return func() { check(im.DeleteSnapshot(ctx, copied)) }
	}
	clone := func(volume string) (undo func()) {
		copied := im.newName()
		must(im.Create(ctx, manager.CreateRequest{Name: copied, FromVolume: must(im.Volume(volume))}))
		return func() { im.remove(copied) }
	}
	rival := func(makeCopy func(string) func(), volume string) func() time.Duration {
		return func() time.Duration {
			var undo func()
			b.settle()
			took := stopwatch(func() { undo = makeCopy(volume) })
			undo()
			return took
		}
	}
	s := inTurns(3*b.rounds, rival(snapshot, large), rival(snapshot, small), rival(clone, large), rival(clone, small))
	b.atMost(name+": snapshot", s[0], "64 MiB", s[1], 1.5)
	b.atMost(name+": clone", s[2], "64 MiB", s[3], 1.5)

	s = inTurns(b.rounds, func() time.Duration {
		var undo func()
		b.settle()
		stall := longestStall(filepath.Join(filepath.Dir(data), "log"), func() { undo = snapshot(large) })
		undo()
		return stall
	}, func() time.Duration {
		to := b.fresh()
		b.settle()
		took := stopwatch(func() { copyDurably(to, data) })
		check(os.Remove(to))
		return took
	})
	b.atMost(name+": a writer's longest stall in a snapshot", s[0], "copying the data", s[1], 0.05)
}

// longestStall appends 4 KiB to a file and syncs it, over and over, from before f until after it.
func longestStall(path string, f func()) (longest time.Duration) {
	file := must(os.Create(path))
	block := make([]byte, 4096)
	write := func() error {
		start := time.Now()
		_, err := file.Write(block)
		err = errors.Join(err, file.Sync())
		longest = max(longest, time.Since(start))
		return err
	}
	check(write())
	stop, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			select {
			case <-stop:
				ended <- write()
				return
			default:
				err = write()
			}
		}
		ended <- err
	}()
	defer func() {
		close(stop)
		check(errors.Join(<-ended, file.Close()))
	}()
	f()
	return // longest is final only after the deferred wait
}

func copyDurably(to, from string) {
	src, dst := must(os.Open(from)), must(os.Create(to))
	must(io.Copy(dst, src))
	check(errors.Join(dst.Sync(), dst.Close(), src.Close()))
}
