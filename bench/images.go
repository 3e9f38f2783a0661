package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	plainClass = "plain"
	poolClass  = "pool"
)

// images is a manager that has a plain class of image volumes, and one with a pool.
type images struct {
	*manager.Manager
	b *bench
}

func (b *bench) images() *images {
	pool := map[string]string{"poolSize": fmt.Sprint((gib+b.bytes(9*gib))/mib, "Mi")}
	return &images{b: b, Manager: must(manager.Open(manager.Config{
		Root:    b.fresh(),
		Plugins: []volume.VolumePlugin{image.New()},
		Classes: capability.Classes{
			Storage:   []capability.StorageClass{{Name: plainClass, Provisioner: image.Name}, {Name: poolClass, Provisioner: image.Name, Parameters: pool}},
			Snapshots: []capability.SnapshotClass{{Name: "snapshots", Driver: image.Name}},
		},
	}))}
}

// end gives back the room of whatever is left, which the next work may need.
func (im *images) end() {
	im.pruneAll()
	atOnce(8, im.Status().Assets, func(a manager.Asset) error { return im.Delete(ctx, a.Name) })
	check(im.Close())
}

func (im *images) pruneAll() {
	must(im.Prune(ctx, func(context.Context, string) (bool, error) { return false, nil }))
}

// bytes is a size in whole MiB, or less in a shrunk run.
func (b *bench) bytes(size int64) int64 { return int64(b.count(int(size/mib))) * mib }

func (im *images) newName() string { return im.b.handles("v", 1)[0] }

// acquire holds a volume for a workload of the same name.
func (im *images) acquire(name string) (path string, err error) {
	spec, err := im.Volume(name)
	if err != nil {
		return "", err
	}
	mnt, err := im.Acquire(ctx, manager.Request{Workload: name, Name: name, Spec: spec})
	return mnt.Path, err
}

// hold returns a new volume with ample room for so much data, and its path.
func (im *images) hold(class string, data int64) (name, path string) {
	name = im.newName()
	must(im.Create(ctx, manager.CreateRequest{Name: name, Class: class, Size: 320*mib + 2*data}))
	return name, must(im.acquire(name))
}

func (im *images) remove(name string) {
	check(errors.Join(im.ReleaseWorkload(ctx, name), im.Delete(ctx, name)))
}

// status does the work of "volkit status", and makes sure that so many volumes are held.
func (im *images) status(held int) {
	found := must(im.Audit(ctx)).Volumes
	if len(found) != held {
		check(fmt.Errorf("%d volumes are held, not %d", len(found), held))
	}
	atOnce(16, found, func(v manager.VolumeStatus) error {
		_, err := im.Stats(ctx, v.Holders[0].Workload, v.Holders[0].Name)
		return err
	})
}

// writeData makes a durable file of random bytes in dir.
func writeData(dir string, size int64) (path string) {
	path = filepath.Join(dir, "data")
	file := must(os.Create(path))
	chunk := make([]byte, mib)
	must(rand.NewChaCha8([32]byte{}).Read(chunk))
	for range size / mib {
		must(file.Write(chunk))
	}
	check(errors.Join(file.Sync(), file.Close()))
	return path
}

func stopwatch(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// heldImages has each count held alone, since the loop devices and the mount table are the whole machine's.
func heldImages(b *bench, name string) {
	phases := []string{"status", "reconcile", "prune"}
	var times [2][3]sample
	rival := func(i int, im *images, n int) func() time.Duration {
		names := b.handles("v", n)
		atOnce(8, names, func(name string) error {
			_, err := im.Create(ctx, manager.CreateRequest{Name: name, Class: plainClass, Size: 16 * mib})
			return err
		})
		return func() time.Duration {
			atOnce(8, names, func(name string) error {
				_, err := im.acquire(name)
				return err
			})
			for phase, work := range []func(){
				func() { im.status(n) },
				func() { must(im.Reconcile(ctx)) },
				im.pruneAll,
			} {
				b.settle()
				times[i][phase] = append(times[i][phase], stopwatch(work))
			}
			im.status(0)
			return 0
		}
	}
	many, few := b.images(), b.images()
	defer many.end()
	defer few.end()
	inTurns(b.rounds, rival(0, many, 10*b.count(100)), rival(1, few, b.count(100)))
	for phase, what := range phases {
		b.atMost(name+": "+what, times[0][phase][1:], "100", times[1][phase][1:], 12)
	}
}
