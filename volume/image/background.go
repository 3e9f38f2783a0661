package image

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// failureLife is how long the error of a copy is kept for a repeat that may never come.
const failureLife = time.Hour

var (
	errClosed        = errors.New(Name + " is closed")
	errCopyCancelled = fmt.Errorf("the copy was stopped, and nothing is left of it: %w", context.Canceled)
)

// copyRequest is what a snapshot, clone or restore was asked to be.
type copyRequest struct {
	kind   kind
	name   string
	source volume.Source
	size   int64
	block  bool
	fsType string
	class  class
}

// origin returns the item that a source names.
func origin(source volume.Source) (kind, string) {
	if source.Snapshot != "" {
		return snapshots, source.Snapshot
	}
	return volumes, source.Volume
}

// meter is the progress of a copy, which anyone may read while it runs.
type meter struct {
	done, total atomic.Int64
	// wantsReflinks says that only its filesystem keeps the copy from being one.
	wantsReflinks atomic.Bool
}

const reflinkAdvice = "this disk has no reflinks, so every byte is copied; in a class with the parameter poolSize, snapshots and clones are instant"

func (m *meter) read() volume.Progress {
	progress := volume.Progress{Done: m.done.Load(), Total: m.total.Load()}
	if progress.Done > 0 && m.wantsReflinks.Load() {
		progress.Advice = reflinkAdvice
	}
	return progress
}

// copyJob is one copy. It runs in a goroutine of its own, which holds the locks of the
// target and the source, so other calls on either wait as they would for a call.
type copyJob struct {
	request copyRequest
	meter   meter
	cancel  context.CancelFunc
	done    chan struct{}

	// These are set under copies.mu, before done is closed.
	ended  time.Time
	result *item
	err    error
}

func (j *copyJob) running() bool { return j.ended.IsZero() }

// copies has the jobs that are running, and those whose failure no caller has heard of, by their target's id.
type copies struct {
	mu     sync.Mutex
	jobs   map[string]*copyJob
	closed bool
}

// fillFunc makes the image of a draft.
type fillFunc func(ctx context.Context, draft *item, progress *meter) error

// run starts a copy or joins it, and waits until it or ctx ends.
func (c *copies) run(ctx context.Context, s *store, req copyRequest, where placement, fill fillFunc) (*item, error) {
	work := func(ctx context.Context, progress *meter) (*item, error) {
		return s.create(ctx, req.kind, req.name, req.source, where, func(draft *item) error { return fill(ctx, draft, progress) })
	}
	if _, err := s.peek(ctx, req.kind, req.kind.id(req.name)); err == nil {
		return work(ctx, &meter{}) // no job, as cancelling one would say that nothing is left
	}
	var estimate int64
	sourceKind, sourceID := origin(req.source)
	if source, err := s.peek(ctx, sourceKind, sourceID); err == nil { // the job reports a failure
		estimate = source.size
	}
	job, err := c.start(ctx, req, estimate, work)
	if err != nil {
		return nil, err
	}
	select {
	case <-job.done:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if job.running() {
		return nil, fmt.Errorf("%w: the copy goes on, and a repeat joins it: %w", volume.ErrPending, ctx.Err())
	}
	c.forgetLocked(job)
	return job.result, job.err
}

// start returns the job that answers req, which is a new one only if there is none.
func (c *copies) start(ctx context.Context, req copyRequest, estimate int64, work func(context.Context, *meter) (*item, error)) (*copyJob, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, volume.Postpone(errClosed)
	}
	maps.DeleteFunc(c.jobs, func(_ string, job *copyJob) bool { return !job.running() && time.Since(job.ended) > failureLife })
	id := req.kind.id(req.name)
	switch job := c.jobs[id]; {
	case job == nil:
	case job.running() && job.request.source != req.source:
		return nil, verdict.Refusef(volume.ErrConflict, "the name is taken by a %s with another source: use another name", req.kind.noun)
	case job.running(), job.request == req:
		return job, nil
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	job := &copyJob{request: req, cancel: cancel, done: make(chan struct{})}
	job.meter.total.Store(estimate)
	c.jobs[id] = job
	go c.perform(ctx, job, work)
	return job, nil
}

func (c *copies) perform(ctx context.Context, job *copyJob, work func(context.Context, *meter) (*item, error)) {
	var result *item
	var err error
	defer func() {
		if cause := recover(); cause != nil { // no caller is on this stack to catch it
			err = fmt.Errorf("the copy panicked: %v", cause)
		}
		cancelled := ctx.Err() != nil
		if cancelled && errors.Is(err, context.Canceled) && !volume.MayHaveHappened(err) {
			err = volume.Postpone(errCopyCancelled)
		}
		job.cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		job.ended = time.Now()
		job.result = result
		job.err = err
		if err == nil || cancelled {
			c.forgetLocked(job)
		}
		close(job.done)
	}()
	result, err = work(ctx, &job.meter)
}

func (c *copies) forgetLocked(job *copyJob) {
	id := job.request.kind.id(job.request.name)
	if c.jobs[id] == job {
		delete(c.jobs, id)
	}
}

// stop cancels the copy to id and waits for it. It reports whether that kept the target from being made.
func (c *copies) stop(ctx context.Context, id string) (bool, error) {
	c.mu.Lock()
	job := c.jobs[id]
	if job == nil || !job.running() {
		delete(c.jobs, id)
		c.mu.Unlock()
		return false, nil
	}
	job.cancel()
	c.mu.Unlock()
	select {
	case <-job.done:
		return job.err != nil && !volume.MayHaveHappened(job.err), nil
	case <-ctx.Done():
		return false, fmt.Errorf("%w: the copy to %s is being stopped: %w", volume.ErrPending, id, ctx.Err())
	}
}

// copies returns the plugin's, which outlast a second Init.
func (p *Plugin) copies() *copies {
	if p.jobs.Load() == nil {
		p.jobs.CompareAndSwap(nil, &copies{jobs: map[string]*copyJob{}})
	}
	return p.jobs.Load()
}

func (c *copies) open() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = false
}

// CopyProgress implements volume.Copier. Holes do not count. Until the source has been measured, Total is its size.
func (p *Plugin) CopyProgress(name string) (volume.Progress, bool) {
	c := p.copies()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range []kind{volumes, snapshots} {
		if job := c.jobs[k.id(name)]; job != nil && job.running() {
			return job.meter.read(), true
		}
	}
	return volume.Progress{}, false
}

// CancelCopy implements volume.Copier. A copy that finishes before it can be stopped gives false.
func (p *Plugin) CancelCopy(ctx context.Context, name string) (bool, error) {
	volumeStopped, volumeErr := p.copies().stop(ctx, volumes.id(name))
	snapshotStopped, snapshotErr := p.copies().stop(ctx, snapshots.id(name))
	return volumeStopped || snapshotStopped, errors.Join(volumeErr, snapshotErr)
}

// Close cancels every copy, and returns once their sources are thawed and nothing is left of them.
// No copy starts again before Init. It unmounts no volume, and only the pools that nothing uses.
func (p *Plugin) Close() error {
	var ending []*copyJob
	c := p.copies()
	c.mu.Lock()
	c.closed = true
	for _, job := range c.jobs {
		job.cancel()
		ending = append(ending, job)
	}
	c.mu.Unlock()
	for _, job := range ending {
		<-job.done // with no limit: a freeze that is under way would outlive the process
	}
	if s := p.store.Load(); s != nil {
		s.lingering.finish()
	}
	return nil
}
