package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

const width = 64

var works = []struct {
	name string
	run  func(b *bench, name string)
}{
	{"One volume up, idle driver", oneUp},
	{"One volume up and down, real mounts, 10 ms a call", oneLifecycle},
	{"1,000 volumes up, idle driver", func(b *bench, name string) { manyUp(b, name, idle, 0) }},
	{"1,000 volumes up, 10 ms a call", func(b *bench, name string) { manyUp(b, name, slow, 40) }},
	{"100 holders of one volume, idle driver", func(b *bench, name string) { manyHolders(b, name, idle) }},
	{"100 holders of one volume, 10 ms a call", func(b *bench, name string) { manyHolders(b, name, slow) }},
	{"10,000 volumes", tenTimes},
	{"10,000 idle volumes", footprint},
	{"One lifecycle on real mounts, among 5,000 others", crowded},
	{"`FindPluginBySpec` among 20, in parallel", lookup},
	{"A fork up and down, one at a time", oneFork},
	{"A fork up and down, 64 at a time", manyForks},
	{"1,000 forks read one file", forksShareCache},
	{"fio in an image volume", dataPath},
	{"Page cache after reading an image volume", imageCache},
	{"4 GiB in a pool", poolCopies},
	{"1,000 held image volumes", heldImages},
	{"Transfer of one 2 GiB file", besideTar(func(b *bench, dir string) { writeData(dir, b.bytes(2*gib)) })},
	{"Transfer of 100,000 small files", besideTar(func(b *bench, dir string) { writeFiles(dir, b.count(100_000), 1024) })},
	{"Transfer's memory", transferMemory},
	{"`docker run` with a volume", dockerRun},
}

func oneUp(b *bench, name string) {
	o, g, l := b.volkit(idle), b.bare(), b.ledger()
	defer func() { o.end(); check(l.Close()) }()
	s := inTurns(b.count(100*b.rounds), func() time.Duration {
		handle := b.handles(idle, 1)[0]
		defer func() { check(o.down(handle)) }()
		return b.timed(2, func() { check(o.up(handle)) })
	}, func() time.Duration {
		handle := b.handles(idle, 1)[0]
		defer func() { check(errors.Join(l.commit(), g.down(handle), l.commit())) }()
		return b.timed(2, func() { check(errors.Join(l.commit(), g.up(handle), l.commit())) })
	})
	b.atMost(name, s[0], "gRPC and 2 commits", s[1], 1.2)
}

func (b *bench) lifecycle(o *ours, m mode) time.Duration {
	handle := b.handles(m, 1)[0]
	return b.timed(4, func() { check(errors.Join(o.up(handle), o.down(handle))) })
}

func oneLifecycle(b *bench, name string) {
	o, g, l := b.volkit(slowMounts), b.bare(), b.ledger()
	defer func() { o.end(); check(l.Close()) }()
	s := inTurns(b.count(15*b.rounds), func() time.Duration { return b.lifecycle(o, slowMounts) }, func() time.Duration {
		handle := b.handles(slowMounts, 1)[0]
		return b.timed(4, func() {
			check(errors.Join(l.commit(), os.Mkdir(g.dir+handle, 0o750), g.up(handle), l.commit()))
			check(errors.Join(l.commit(), g.down(handle), unix.Rmdir(g.dir+handle), l.commit()))
		})
	})
	b.atMost(name, s[0], "gRPC and 4 commits", s[1], 1.05)
}

// manyUp compares a batch with the floor: the least that a caller can do if it obeys CSI and survives a crash.
// overSwarm is 0 where that floor would itself miss a target.
func manyUp(b *bench, name string, m mode, overSwarm float64) {
	n := b.count(1000)
	batch := func(up func([]string)) time.Duration {
		handles := b.handles(m, n)
		b.settle()
		return b.timed(2*n, func() { up(handles) })
	}
	s := inTurns(b.rounds, func() time.Duration {
		o := b.volkit(m)
		defer o.end()
		return batch(func(handles []string) { atOnce(width, handles, o.up) })
	}, func() time.Duration {
		g := b.bare()
		return batch(func(handles []string) { atOnce(width, handles, g.up) })
	}, func() time.Duration {
		if b.noSwarm {
			return 0
		}
		return batch(b.swarm().up)
	}, func() time.Duration {
		g, s := b.bare(), must(store.Open(b.fresh(), store.Options{Version: 1}))
		defer func() { check(s.Close()) }()
		return batch(func(handles []string) { atOnce(width, handles, func(h string) error { return g.upDurably(s, h) }) })
	})
	b.beside(name, s[0], "the crash-safe floor", s[3])
	b.beside(name, s[0], "gRPC alone", s[1])
	switch {
	case b.noSwarm:
	case overSwarm == 0:
		b.beside(name, s[0], "Swarm", s[2])
	default:
		b.faster(name, s[0], "Swarm", s[2], overSwarm)
	}
}

func manyHolders(b *bench, name string, m mode) {
	holders := b.handles("holder", b.count(100))
	s := inTurns(b.rounds, func() (took time.Duration) {
		o, handle := b.volkit(m), b.handles(m, 1)[0]
		defer o.end()
		b.settle()
		if stages, _ := b.counted(func() {
			took = b.timed(1+len(holders), func() { atOnce(len(holders), holders, func(h string) error { return o.hold(h, handle) }) })
		}); stages != 1 {
			check(fmt.Errorf("the volume was staged %d times", stages))
		}
		return took
	}, func() time.Duration {
		g, handle := b.bare(), b.handles(m, 1)[0]
		b.settle()
		return b.timed(1+len(holders), func() {
			check(g.stage(handle))
			atOnce(1, holders, func(h string) error { return g.publish(handle, h) })
		})
	})
	b.atMost(name+" (one stage)", s[0], "gRPC, in turn", s[1], 2)
}

func tenTimes(b *bench, name string) {
	phases := []string{"up", "reopen and reconcile", "down"}
	var times [2][3]sample
	rival := func(i, n int) func() time.Duration {
		return func() time.Duration {
			o, handles := b.volkit(idle), b.handles(idle, n)
			defer o.end()
			for phase, work := range []func(){
				func() { atOnce(width, handles, o.up) },
				func() {
					o.end()
					o.Manager = must(manager.Open(o.cfg))
					must(o.Reconcile(ctx))
				},
				func() { atOnce(width, handles, o.down) },
			} {
				b.settle()
				times[i][phase] = append(times[i][phase], b.timed([]int{2 * n, 0, 2 * n}[phase], work))
			}
			return 0
		}
	}
	inTurns(b.rounds, rival(0, 10*b.count(1000)), rival(1, b.count(1000)))
	for phase, what := range phases {
		b.atMost(name+": "+what, times[0][phase][1:], "1,000", times[1][phase][1:], 12)
	}
}

func footprint(b *bench, name string) {
	measure := func() (heap float64, goroutines int) {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc), runtime.NumGoroutine()
	}
	o, n := b.volkit(idle), b.count(10000)
	defer o.end()
	background, stop := context.WithCancel(ctx)
	defer stop()
	go o.Run(background, time.Hour)
	heapBefore, goroutinesBefore := measure()
	atOnce(width, b.handles(idle, n), o.up)
	heap, goroutines := measure()
	each, more := (heap-heapBefore)/float64(n), goroutines-goroutinesBefore
	b.row(name, fmt.Sprintf("%.0f bytes of heap each; %d more goroutines in all", each, more), "", "", "2 KiB, and no goroutine, each", each <= 2048 && more < width)
}

func crowded(b *bench, name string) {
	o, crowd := b.volkit(mounts), b.fresh()
	defer o.end()
	check(os.Mkdir(crowd, 0o750))
	var among, alone [2]sample // volkit's, and bare gRPC's
	g := b.bare()
	lifecycles := func(s *[2]sample) time.Duration {
		b.settle()
		for _, handle := range b.handles(mounts, b.count(40)) {
			s[0] = append(s[0], b.lifecycle(o, mounts))
			s[1] = append(s[1], b.timed(4, func() {
				check(errors.Join(os.Mkdir(g.dir+handle, 0o750), g.up(handle), g.down(handle), unix.Rmdir(g.dir+handle)))
			}))
		}
		return 0
	}
	inTurns(b.rounds, func() time.Duration {
		points := make([]string, b.count(5000))
		for i := range points {
			points[i] = crowd + "/" + strconv.Itoa(i)
			check(errors.Join(os.MkdirAll(points[i], 0o750), unix.Mount("tmpfs", points[i], "tmpfs", 0, "size=4k")))
		}
		defer atOnce(width, points, func(point string) error { return unix.Unmount(point, unix.MNT_DETACH) })
		return lifecycles(&among)
	}, func() time.Duration { return lifecycles(&alone) })
	b.atMost(name, among[0], "with none", alone[0], 1.2)
	added := func(i int) time.Duration {
		return (among[i].quartile(2) - alone[i].quartile(2)).Round(time.Microsecond)
	}
	b.row(name, fmt.Sprint(added(0), " more"), fmt.Sprint("gRPC: ", added(1), " more"), "", "", true)
}

func lookup(b *bench, name string) {
	var mu sync.Mutex
	plugins, byName := registry.New(), map[string]volume.VolumePlugin{}
	for i := range 20 {
		p := csi.New(fmt.Sprintf("driver%d.example.com", i), b.socket)
		must(plugins.Register(p))
		byName[p.GetPluginName()] = p
	}
	spec := &volume.Spec{Driver: fmt.Sprintf("driver%d.example.com", 13), Handle: "v"}
	find := func() error { _, err := plugins.FindPluginBySpec(spec); return err }
	scan := func() error {
		mu.Lock()
		defer mu.Unlock()
		matches := 0
		for _, p := range byName {
			if p.CanSupport(spec) {
				matches++
			}
		}
		if matches != 1 {
			return errors.New("no single match")
		}
		return nil
	}
	rival := func(f func() error) func() time.Duration {
		return func() time.Duration {
			cores, n, start := runtime.GOMAXPROCS(0), b.count(200000), time.Now()
			atOnce(cores, make([]int, cores), func(int) (err error) {
				for i := 0; i < n && err == nil; i++ {
					err = f()
				}
				return err
			})
			return time.Since(start) / time.Duration(cores*n)
		}
	}
	s := inTurns(b.rounds, rival(find), rival(scan))
	b.faster(name, s[0], "a mutex and a map scan", s[1], 2)
	allocations := testing.AllocsPerRun(1000, func() { check(find()) })
	b.row(name, fmt.Sprint(allocations, " allocations"), "", "", "none", allocations == 0)
}
