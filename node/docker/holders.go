package docker

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/internal/engine"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// releaseWait keeps an answer within Podman's five seconds. The manager finishes a release that takes longer, or fails.
const releaseWait = 4 * time.Second

// holders decides when each volume is acquired and released.
type holders struct {
	node      *node.Node
	root      string
	boot      string
	log       *slog.Logger
	idleLimit time.Duration

	// mu guards byVolume, and each holder's path and callers. It never spans a call.
	mu       sync.Mutex
	byVolume map[string]*holder
}

// holder stands for all the containers of one volume.
type holder struct {
	volume string
	// path is empty while the volume is not held.
	path    string
	callers int

	// turn is held from a look at the kernel to the release that it leads to, so that no Mount comes between. It guards the rest.
	turn chan struct{}
	// ids are those of the Mounts that have had no Unmount.
	ids      map[string]bool
	lastUsed time.Time
}

// with runs f in its turn, unless ctx ends first.
func (hs *holders) with(ctx context.Context, volume string, f func(*holder) error) error {
	hs.mu.Lock()
	h := hs.byVolume[volume]
	if h == nil {
		h = &holder{volume: volume, turn: make(chan struct{}, 1), ids: map[string]bool{}}
		hs.byVolume[volume] = h
	}
	h.callers++
	hs.mu.Unlock()
	defer func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		h.callers--
		if h.callers == 0 && h.path == "" {
			delete(hs.byVolume, volume)
		}
	}()
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
		return f(h)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// setPath needs h's turn, so whoever has that can read the path without mu.
func (hs *holders) setPath(h *holder, path string) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.path = path
}

// pathOf asks the manager too, as a holder can be released by hand.
func (hs *holders) pathOf(volume string) string {
	if len(hs.node.Manager().Holders(engine.Workload(hs.boot, volume))) == 0 {
		return ""
	}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if h := hs.byVolume[volume]; h != nil {
		return h.path
	}
	return ""
}

// adopt takes on the holders of this boot as if they had just been used, and releases the others.
func (hs *holders) adopt(ctx context.Context) {
	var void sync.WaitGroup
	for _, v := range hs.node.Manager().Status().Volumes {
		for _, found := range v.Holders {
			switch {
			case found.Workload == engine.Workload(hs.boot, found.Name):
				_ = hs.with(context.WithoutCancel(ctx), found.Name, func(h *holder) error {
					hs.setPath(h, found.Path)
					h.lastUsed = time.Now()
					return nil
				})
			case engine.IsWorkload(found.Workload):
				void.Go(func() { hs.releaseWorkload(ctx, found.Workload, found.Name) })
			}
		}
	}
	void.Wait()
}

// mount goes on if the engine stops waiting, so that its next try is quick. No Unmount follows then, and the volume falls idle.
func (hs *holders) mount(ctx context.Context, volume, id string, prepare func(manager.Mount) error) (path string, err error) {
	err = hs.with(ctx, volume, func(h *holder) error {
		req := node.AcquireRequest{Workload: engine.Workload(hs.boot, volume), Volume: volume}
		mnt, err := hs.node.Client().Acquire(context.WithoutCancel(ctx), req)
		if err != nil {
			hs.giveUp(ctx, h)
			return err
		}
		hs.setPath(h, mnt.Path)
		h.lastUsed = time.Now()
		if err := prepare(mnt); err != nil {
			return err
		}
		if ctx.Err() == nil {
			h.ids[id] = true
		}
		path = mnt.Path
		return nil
	})
	return path, err
}

// giveUp undoes a first acquire whose outcome is unknown, as no engine resumes one.
func (hs *holders) giveUp(ctx context.Context, h *holder) {
	if h.path == "" {
		hs.release(ctx, h)
	}
}

func (hs *holders) unmount(ctx context.Context, volume, id string) {
	ctx, cancel := context.WithTimeout(ctx, releaseWait)
	defer cancel()
	_ = hs.with(ctx, volume, func(h *holder) error { // if it gets no turn, the volume falls idle
		delete(h.ids, id)
		if h.path != "" && len(h.ids) == 0 && !hs.inContainer(h) {
			hs.release(ctx, h)
		}
		return nil
	})
}

// releaseUnused is for a Remove, which an engine sends only for a volume that none of its own containers has.
func (hs *holders) releaseUnused(ctx context.Context, volume string) error {
	return hs.with(ctx, volume, func(h *holder) error {
		if h.path == "" {
			return nil
		}
		if hs.inContainer(h) {
			return fmt.Errorf("volume %q is in use by a container: stop that first", volume)
		}
		hs.release(ctx, h)
		return nil
	})
}

// inContainer counts doubt as yes.
func (hs *holders) inContainer(h *holder) bool {
	uses, err := engine.Look(hs.root)
	return err != nil || uses.Mounted(h.path)
}

func (hs *holders) release(ctx context.Context, h *holder) {
	hs.setPath(h, "")
	clear(h.ids)
	hs.releaseWorkload(ctx, engine.Workload(hs.boot, h.volume), h.volume)
}

func (hs *holders) releaseWorkload(ctx context.Context, workload, volume string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseWait)
	defer cancel()
	if err := hs.node.Manager().Release(ctx, workload, volume); err != nil {
		hs.log.Warn("a container's volume is not released yet; will keep trying", slog.String("volume", volume), logging.Error(err))
	}
}

// releaseIdle takes one look for all. A Mount since then has made its volume's time of use later still.
func (hs *holders) releaseIdle(ctx context.Context) {
	hs.mu.Lock()
	idle := slices.DeleteFunc(slices.Collect(maps.Values(hs.byVolume)), func(h *holder) bool { return h.callers > 0 })
	paths := map[string]string{}
	for _, h := range idle {
		paths[h.volume] = h.path
	}
	hs.mu.Unlock()
	if len(paths) == 0 {
		return
	}
	looked := time.Now()
	uses, err := engine.Look(hs.root)
	if err != nil {
		hs.log.Warn("cannot tell which volumes the containers use", logging.Error(err))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseWait)
	defer cancel()
	var releases sync.WaitGroup
	for volume, path := range paths {
		used := uses.Touched(path)
		releases.Go(func() {
			_ = hs.with(ctx, volume, func(h *holder) error { // one that gets no turn is busy
				switch {
				case used:
					h.lastUsed = time.Now()
				case h.path != "" && looked.Sub(h.lastUsed) >= hs.idleLimit:
					hs.log.Info("releasing a volume that no container uses", slog.String("volume", volume))
					hs.release(ctx, h)
				}
				return nil
			})
		})
	}
	releases.Wait()
}
