package csiserve

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/volkit/volkit/volume"
)

// subject is something that one call at a time may work on.
type subject struct{ kind, name string }

func (a subject) compare(b subject) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
}

// hold claims the subjects that have a name, until release is called. It waits for them until ctx ends:
// kubelet publishes one volume for several Pods at once, and backs off from each ABORTED.
//
// Subjects are claimed in sorted order, so that no two calls wait for each other. A call that
// holds twice must keep to that order too, as a path comes before a volume.
func (s *server) hold(ctx context.Context, subjects ...subject) (release func(), err error) {
	var held []subject
	released := make(chan struct{})
	release = func() {
		for _, sub := range held {
			s.busy.Delete(sub)
		}
		close(released)
	}
	for _, sub := range slices.Compact(slices.SortedFunc(slices.Values(subjects), subject.compare)) {
		if sub.name == "" {
			continue
		}
		if err := s.await(ctx, sub, released); err != nil {
			release()
			return nil, volume.Postpone(fmt.Errorf("wait for an earlier call on %s %q: %w", sub.kind, sub.name, err))
		}
		held = append(held, sub)
	}
	return release, nil
}

// await claims sub once it is free, but not for a caller who has left, and may have sent the inverse by now.
func (s *server) await(ctx context.Context, sub subject, released chan struct{}) error {
	for ctx.Err() == nil {
		holder, taken := s.busy.LoadOrStore(sub, released)
		if !taken {
			return nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
