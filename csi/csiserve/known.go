package csiserve

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// records returns all that is on record about a volume, its present uses first.
func (s *server) records(handle string) (all []record) {
	for _, bucket := range []string{staged, published, attached, created} {
		all = slices.AppendSeq(all, maps.Values(s.state.of(bucket, handle)))
	}
	return all
}

// known admits the spec for a call that carries no attributes: the one on record, or else the bare handle.
func (s *server) known(handle string) (record, error) {
	spec := &volume.Spec{Driver: s.Plugin.GetPluginName(), Handle: handle}
	all := s.records(handle)
	if len(all) > 0 {
		spec = all[0].Spec.Clone()
	}
	r, _, err := s.admit(spec)
	if len(all) == 0 && errors.Is(err, volume.ErrInvalid) { // as after a delete, for a plugin that needs attributes
		return r, verdict.Refusef(volume.ErrNotFound, "the volume is not on record, and its id alone names none: %v", err)
	}
	return r, err
}

// holdKnown is known, and holds the volume along with any other subjects.
func (s *server) holdKnown(ctx context.Context, handle string, others ...subject) (*volume.Spec, func(), error) {
	r, err := s.known(handle)
	if err != nil {
		return nil, nil, err
	}
	release, err := s.hold(ctx, append(others, subject{"volume", r.Volume})...)
	return r.Spec, release, err
}

// idle refuses a volume that is staged or published. A record alone, as a reboot leaves it, does not count.
func (s *server) idle(ctx context.Context, handle string) error {
	for _, bucket := range []string{published, staged} {
		for path := range s.state.of(bucket, handle) {
			if used, err := s.occupied(ctx, path); err != nil || used {
				return cmp.Or(err, verdict.Refusef(volume.ErrConflict, "the volume is %s at %q: tear it down first", bucket, path))
			}
		}
	}
	return nil
}
