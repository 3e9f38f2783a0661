package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	ctrmount "github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/plugins/snapshots/overlay"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// forker forks one volume. A first fork stays throughout, as the rival's base layer does.
type forker struct {
	*ours
	handle string
}

func (b *bench) forker() forker {
	f := forker{b.volkit(mounts), b.handles(mounts, 1)[0]}
	must(f.fork("first"))
	return f
}

func (f forker) fork(workload string) (string, error) {
	mnt, err := f.Acquire(ctx, manager.Request{Workload: workload, Name: "data", Spec: &volume.Spec{Driver: driverName, Handle: f.handle}, Overlay: true})
	return mnt.Path, err
}

func (f forker) upAndDown(workload string) error {
	_, err := f.fork(workload)
	return errors.Join(err, f.down(workload))
}

func (f forker) end() {
	check(f.down("first"))
	f.ours.end()
}

// snapshotter is containerd's overlayfs snapshotter with its defaults, called in process, and one committed layer.
type snapshotter struct {
	snapshots.Snapshotter
	points string
}

func (b *bench) snapshotter() snapshotter {
	s := snapshotter{must(overlay.NewSnapshotter(b.fresh())), b.fresh()}
	must(s.Prepare(ctx, "draft", ""))
	check(errors.Join(s.Commit(ctx, "base", "draft"), os.Mkdir(s.points, 0o750)))
	return s
}

func (s snapshotter) upAndDown(key string) error {
	layers, err := s.Prepare(ctx, key, "base")
	if err != nil {
		return err
	}
	point := filepath.Join(s.points, key)
	return errors.Join(os.Mkdir(point, 0o750), ctrmount.All(layers, point), ctrmount.Unmount(point, 0), unix.Rmdir(point), s.Remove(ctx, key))
}

// forksUpAndDown times n forks, atATime at a time. The driver must hear of none.
func forksUpAndDown(b *bench, name string, n, atATime, rounds int) {
	f, s := b.forker(), b.snapshotter()
	defer func() { f.end(); check(s.Close()) }()
	rival := func(upAndDown func(string) error) func() time.Duration {
		return func() time.Duration {
			keys := b.handles("fork", n)
			b.settle()
			return b.timed(0, func() { atOnce(atATime, keys, upAndDown) }) / time.Duration(n)
		}
	}
	samples := inTurns(rounds, rival(f.upAndDown), rival(s.upAndDown))
	b.atMost(name, samples[0], "containerd", samples[1], 1)
}

func oneFork(b *bench, name string) { forksUpAndDown(b, name, b.count(20), 1, b.rounds) }

func manyForks(b *bench, name string) { forksUpAndDown(b, name, b.count(4*width), width, b.rounds) }

// forksShareCache reads one file, from cold, through every fork. It measures the whole machine's page cache, so it needs a quiet one.
func forksShareCache(b *bench, name string) {
	size := int64(b.count(256 << 20))
	file := must(os.Create(filepath.Join(b.scratch, "data", "shared")))
	must(io.CopyN(file, rand.Reader, size))
	check(errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
	defer func() { check(os.Remove(file.Name())) }()

	f := b.forker()
	defer f.end()
	workloads := b.handles("fork", b.count(1000))
	var paths []string
	for _, workload := range workloads {
		paths = append(paths, filepath.Join(must(f.fork(workload)), "shared"))
	}
	defer atOnce(width, workloads, f.down)

	before := pageCache()
	atOnce(width, paths, func(path string) error { return readWhole(path, size) })
	grown := float64(pageCache() - before)
	copies := grown / float64(size)
	b.row(name, fmt.Sprintf("%.0f MiB more page cache", grown/(1<<20)), fmt.Sprintf("the file: %d MiB", size>>20), fmt.Sprintf("%.2f ×", copies),
		"one copy", copies > 0.9 && copies < 1.1)
}

// readWhole takes every page of a file through the page cache. Sending it to /dev/null spares only the copy to this process.
func readWhole(path string, size int64) error {
	file, null := must(os.Open(path)), must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))
	defer func() { check(errors.Join(file.Close(), null.Close())) }()
	for left := int(size); left > 0; {
		n, err := unix.Sendfile(int(null.Fd()), int(file.Fd()), nil, left)
		if err != nil || n == 0 {
			return errors.Join(err, fmt.Errorf("%s is %d bytes short", path, left))
		}
		left -= n
	}
	return nil
}

// pageCache returns the bytes of files' pages that the kernel holds.
func pageCache() int64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/meminfo"))), "\nCached:")
	return must(strconv.ParseInt(strings.Fields(rest)[0], 10, 64)) << 10
}
