package main

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
	"unsafe"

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

// forksShareCache reads one file, from cold, through every fork. It counts the distinct pages of memory that serve them all.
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

	frames := map[uint64]bool{}
	for _, path := range paths {
		for _, frame := range framesOf(path, size) {
			frames[frame] = true
		}
	}
	if frames[0] {
		b.row(name, "not measured: only root sees page frames", "", "", "", false)
		return
	}
	cached := float64(len(frames) * os.Getpagesize())
	copies := cached / float64(size)
	b.row(name, fmt.Sprintf("%.0f MiB of page cache", cached/(1<<20)), fmt.Sprintf("the file: %d MiB", size>>20), fmt.Sprintf("%.2f ×", copies), "one copy", copies < 1.01)
}

// framesOf reads every page of a file through a mapping, and returns the physical page that held each.
func framesOf(path string, size int64) []uint64 {
	file, pagemap := must(os.Open(path)), must(os.Open("/proc/self/pagemap"))
	data := must(unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE))
	defer func() { check(errors.Join(unix.Munmap(data), file.Close(), pagemap.Close())) }()

	// The file has one entry for each page of our address space.
	const entrySize, present, frameMask = 8, 1 << 63, 1<<55 - 1
	pageSize := os.Getpagesize()
	firstPage := int64(uintptr(unsafe.Pointer(&data[0]))) / int64(pageSize)
	frames := make([]uint64, len(data)/pageSize)
	check(binary.Read(io.NewSectionReader(pagemap, firstPage*entrySize, int64(len(frames))*entrySize), binary.NativeEndian, frames))
	for i, entry := range frames {
		if entry&present == 0 {
			check(fmt.Errorf("page %d of %s has left memory", i, path))
		}
		frames[i] = entry & frameMask
	}
	return frames
}
