package node

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/volkit/volkit/manager"
)

// RotateRequest asks for a snapshot that is named by its volume and the time.
type RotateRequest struct {
	Volume string `json:"volume"`
	// Keep is how many of the volume's snapshots so named are left, the new one included. Zero leaves them all.
	Keep int `json:"keep,omitempty"`
	// Class defaults to the driver's snapshot class.
	Class  string            `json:"class,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`

	// rotation is shared by the repeats within one call of the client. It is nil in an agent, which repeats nothing.
	rotation *rotation
}

func (req RotateRequest) copyTarget() CopiesRequest { return CopiesRequest{Of: req.Volume} }

// RotateSnapshots is manager.Manager.RotateSnapshots. Each call takes one snapshot, however long its copy lasts.
func (c *Client) RotateSnapshots(ctx context.Context, req RotateRequest) (manager.Rotation, error) {
	req.rotation = &rotation{}
	defer req.rotation.stop()
	return rotate.send(ctx, c, req)
}

var rotate = define("snapshot/rotate", owns, func(c *call, ctx context.Context, req RotateRequest) (manager.Rotation, error) {
	spec, err := c.volume(req.Volume)
	if err != nil {
		return manager.Rotation{}, err
	}
	if err := checkUnreserved(strings.ReplaceAll(spec.Name, "/", "-") + "-"); err != nil { // as the snapshot's name starts
		return manager.Rotation{}, err
	}
	r := manager.SnapshotRequest{Class: req.Class, Volume: spec, Namespace: c.claimNamespace(spec.Name), Labels: req.Labels}
	run := func(ctx context.Context) (manager.Rotation, error) {
		return c.m.RotateSnapshots(ctx, r, cmp.Or(req.Keep, math.MaxInt))
	}
	if req.rotation == nil {
		return run(ctx)
	}
	return req.rotation.join(ctx, req.Volume, run)
})

// rotation is one call of the manager, which outlasts a deadline. Other requests join their copy by its
// name when they are repeated, but this one has no name, and a second call would take a second snapshot.
type rotation struct {
	cancel context.CancelFunc
	done   chan struct{} // nil until it starts; closed once result and err are set
	result manager.Rotation
	err    error
}

// join starts run the first time, and waits for it until ctx ends.
func (r *rotation) join(ctx context.Context, name string, run func(context.Context) (manager.Rotation, error)) (manager.Rotation, error) {
	if r.done == nil {
		if ctx.Err() != nil {
			return run(ctx) // which refuses
		}
		lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
		r.cancel = cancel
		r.done = make(chan struct{})
		go func() {
			defer close(r.done)
			r.result, r.err = run(lasting)
		}()
	}
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return manager.Rotation{}, fmt.Errorf("snapshot of %.128q: %w", name, ctx.Err())
	}
}

func (r *rotation) stop() {
	if r.done != nil {
		r.cancel()
		<-r.done
	}
}
