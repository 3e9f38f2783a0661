package csiserve

import (
	"fmt"

	"github.com/volkit/volkit/volume"
)

// subject is something that one call at a time may work on.
type subject struct{ kind, name string }

// hold claims the subjects that have a name, until release is called. It never waits.
func (s *server) hold(subjects ...subject) (release func(), err error) {
	held := map[subject]bool{}
	release = func() {
		for sub := range held {
			s.busy.Delete(sub)
		}
	}
	for _, sub := range subjects {
		if sub.name == "" || held[sub] {
			continue
		}
		if _, taken := s.busy.LoadOrStore(sub, true); taken {
			release()
			return nil, volume.Postpone(fmt.Errorf("%w on %s %q: try again", volume.ErrPending, sub.kind, sub.name))
		}
		held[sub] = true
	}
	return release, nil
}
