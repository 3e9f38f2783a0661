package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

// size is the part of a volume's record that tracks growth. It is replaced, never changed.
type size struct {
	Requested int64 `json:"requested"`
	Confirmed int64 `json:"confirmed"`
	// Offline says that the storage can grow only while the volume is down.
	Offline bool `json:"offline,omitempty"`
	// NodeOwed says that the filesystem has yet to follow; Deferred, that it cannot until it is staged afresh.
	NodeOwed bool     `json:"nodeOwed,omitempty"`
	Deferred bool     `json:"deferred,omitempty"`
	Trouble  *trouble `json:"trouble,omitempty"`
}

// Expansion is how far a volume has grown.
type Expansion struct {
	// Size is what the driver has confirmed, in bytes.
	Size int64 `json:"size"`
	// Pending says that the filesystem will follow when the volume is next mounted.
	Pending bool `json:"pending,omitempty"`
}

// resize needs Manager.mu.
func (v *vol) resize(u *use, s size) {
	if v.Down {
		v.Use = u
	}
	v.Size, v.dirty = &s, true
}

// unfilled reports whether a volume's filesystem may be smaller than its storage. It needs m.mu.
func (m *Manager) unfilled(key string) bool {
	v := m.volumes[key]
	return v != nil && v.Size != nil && (v.Size.NodeOwed || v.Size.Requested > v.Size.Confirmed)
}

// sized returns spec with the greatest size that the volume is known to have.
func (m *Manager) sized(key string, spec *volume.Spec) *volume.Spec {
	spec = spec.Clone()
	m.locked(func() {
		if a := m.owners[key]; a != nil {
			spec.Capacity = a.Spec.Capacity
		}
		if v := m.volumes[key]; v != nil && v.Size != nil {
			spec.Capacity = max(spec.Capacity, v.Size.Confirmed)
		}
	})
	return spec
}

// Expand grows a volume to at least the given number of bytes: first the storage, then the filesystem if the
// volume is mounted, and otherwise at the next Acquire. It never shrinks one. A volume in use is refused
// with volume.ErrConflict if its class cannot expand online. After an unknown outcome, Reconcile carries on.
func (m *Manager) Expand(ctx context.Context, spec *volume.Spec, bytes int64) (_ Expansion, err error) {
	defer func() { err = failure("expand", label(spec), err) }()
	if bytes <= 0 {
		return Expansion{}, refusef(volume.ErrInvalid, "the size must be more than zero")
	}
	s, err := m.subject(ctx, spec, capability.Expand)
	if err != nil {
		return Expansion{}, err
	}
	offline := m.allow(ctx, s.class, capability.ExpandOnline)
	if volume.Retryable(offline) {
		return Expansion{}, offline
	}
	v := m.pinKey(s.key)
	defer m.locked(func() { m.unpin(v) })
	if err := m.run(ctx, v, func(j *job) error { return j.expand(s, bytes, offline) }); err != nil {
		return Expansion{}, err
	}
	var e Expansion
	m.locked(func() {
		if v.Size != nil {
			e.Pending = v.Size.NodeOwed
		}
	})
	e.Size = m.sized(s.key, spec).Capacity
	return e, nil
}

func label(spec *volume.Spec) string {
	if spec == nil {
		return ""
	}
	return fmt.Sprintf("%.128s", cmp.Or(spec.Name, spec.Handle))
}

// expand takes offline, the refusal to expand online, if there is one.
func (j *job) expand(s subject, bytes int64, offline error) (err error) {
	m, v := j.m, j.v
	have := m.sized(s.key, s.use.Spec).Capacity
	recorded, before := v.Size, size{Requested: have, Confirmed: have}
	if recorded != nil {
		before = *recorded
		before.Confirmed = have
	}
	grows := bytes > have
	m.locked(func() {
		switch err = m.notDeleting(s.key); {
		case err != nil:
		case bytes < min(have, before.Requested):
			err = refusef(volume.ErrInvalid, "the volume has %d bytes, and never shrinks", have)
		case grows && offline != nil && !v.Down:
			err = volume.Postpone(fmt.Errorf("%w: the volume is in use; release it first (%w)", volume.ErrConflict, offline))
		case grows:
			next := before
			next.Requested, next.Offline = bytes, offline != nil
			v.resize(s.use, next)
		}
		j.use = v.Use
	})
	if err != nil {
		return err
	}
	if grows {
		if err = j.flush(); err == nil {
			err = j.growStorage()
		}
		if refused(err) || !volume.MayHaveHappened(err) && isAny(err, volume.ErrConflict, volume.ErrNotFound) {
			j.update(nil, func() { v.Size = recorded })
			j.dropRequest()
			return harmless(err)
		}
		if err != nil && !volume.MayHaveHappened(err) {
			j.update(nil, func() { v.Size = recorded })
			return err
		}
	}
	if !grows {
		j.dropRequest() // the latest request counts
	}
	if err == nil {
		err = j.growOnNode()
	}
	return owing(j.reportSize(err))
}

// grow does what the volume's size is owed and can have now.
func (j *job) grow() error {
	var due bool
	if j.m.locked(func() { _, due = j.v.sizeDue() }); !due {
		return nil
	}
	var err error
	if s := j.v.Size; s.Requested > s.Confirmed {
		err = j.growStorage()
	}
	if refused(err) {
		j.dropRequest()
		j.announce(EventStuck, nil, err)
		return err
	}
	if err == nil {
		err = j.growOnNode()
	}
	return j.reportSize(err)
}

// refused reports whether the driver has said no to a size.
func refused(err error) bool {
	return err != nil && !volume.Retryable(err) || errors.Is(err, volume.ErrExhausted)
}

// dropRequest forgets a size that was asked for and not confirmed, so that Reconcile never applies it.
func (j *job) dropRequest() {
	if s := j.v.Size; s != nil && s.Requested > s.Confirmed {
		j.setSize(func(s *size) { s.Requested, s.Trouble = s.Confirmed, nil })
	}
}

// sizeDue is due for growth. It needs Manager.mu.
func (v *vol) sizeDue() (at time.Time, needed bool) {
	s := v.Size
	if s == nil {
		return at, false
	}
	if s.Trouble != nil {
		at = s.Trouble.retryAt
	}
	if s.Requested > s.Confirmed {
		return at, !s.Offline || v.Down
	}
	return at, s.NodeOwed && !s.Deferred && v.rival(v.expandsThrough) != nil
}

// expandsThrough reports whether h's mount lets the filesystem grow. It needs Manager.mu.
func (v *vol) expandsThrough(h *holder) bool {
	return h.Phase != StateReleasing && h.Publish.State == stepDone && (!h.Terms.ReadOnly || v.expandsAtStaging())
}

func (v *vol) expandsAtStaging() bool {
	return v.Stage.State == stepDone && v.Stage.Mounted && !v.Use.Spec.Block && !v.Use.Spec.ReadOnly
}

func (j *job) setSize(f func(*size)) {
	j.update(nil, func() {
		s := *j.v.Size
		f(&s)
		j.v.Size = &s
	})
}

func (j *job) reportSize(err error) error {
	if s := j.v.Size; s != nil && (err != nil || s.Trouble != nil) {
		if err != nil && (s.Trouble == nil || s.Trouble.Error != err.Error()) {
			j.m.log.Warn("expansion failed", append(j.fields(nil), zap.Error(err))...)
		}
		j.setSize(func(s *size) { s.Trouble = j.m.worsen(s.Trouble, err, true) })
		if now := j.v.Size.Trouble; now != nil && now.Stuck && (s.Trouble == nil || !s.Trouble.Stuck) {
			j.announce(EventStuck, nil, err)
		}
	}
	return err
}

func (j *job) growStorage() error {
	m, want := j.m, j.v.Size.Requested
	p, err := pluginAs[volume.Expandable](j)
	if err != nil {
		return err
	}
	var got volume.ExpandVolumeResult
	err = j.call("expand", nil, j.use.Spec.Secrets.Expand, func(ctx context.Context, secret volume.Secret) (err error) {
		got, err = p.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: j.use.Spec, Size: want, Secret: secret})
		if got.Size = cmp.Or(got.Size, want); err == nil && got.Size < want {
			return fmt.Errorf("the driver answered with %d bytes, and %d were asked for", got.Size, want)
		}
		return err
	})
	if err != nil {
		return err
	}
	j.setSize(func(s *size) { s.Confirmed, s.NodeOwed = got.Size, s.NodeOwed || got.NodeExpand })
	m.locked(func() {
		if a := m.owners[j.v.key]; a != nil {
			a.Spec = a.Spec.Clone()
			a.Spec.Capacity = got.Size
			m.saveAsset(a, j.v)
		}
	})
	return nil
}

// growOnNode makes the filesystem follow, if that is owed and the kernel shows a mount to do it through.
func (j *job) growOnNode() error {
	v := j.v
	if v.Size == nil || !v.Size.NodeOwed || v.Size.Deferred {
		return nil
	}
	var h *holder
	var atStaging bool
	j.m.locked(func() { h, atStaging = v.rival(v.expandsThrough), v.expandsAtStaging() })
	req := volume.NodeExpandRequest{Spec: j.use.Spec, StagingPath: j.stagingPath(), Attachment: j.attachment(), Size: v.Size.Confirmed}
	_, err := j.check(v.Staging, v.Stage)
	switch {
	case atStaging:
		req.Path = req.StagingPath
	case h == nil:
		return nil
	case err == nil:
		req.Path = j.m.abs(h.Target)
		_, err = j.check(h.Target, h.Publish)
	}
	if errors.Is(err, errGone) {
		return nil // the repair comes first
	}
	p, lacking := pluginAs[volume.Expandable](j)
	if err := cmp.Or(err, lacking); err != nil {
		return err
	}
	err = j.call("node-expand", nil, j.use.Spec.Secrets.NodeExpand, func(ctx context.Context, secret volume.Secret) error {
		req.Secret = secret
		return p.NodeExpand(ctx, req)
	})
	if deferred := errors.Is(err, volume.ErrConflict); err == nil || deferred {
		j.setSize(func(s *size) { s.NodeOwed, s.Deferred = deferred, deferred })
		return nil
	}
	return err
}

// followSize is growOnNode for a mount that has just been made. A volume at its
// old size is better than none, so a failure is only recorded, for Reconcile.
func (j *job) followSize(afresh bool) {
	if s := j.v.Size; s != nil && s.NodeOwed {
		if afresh && s.Deferred {
			j.setSize(func(s *size) { s.Deferred = false })
		}
		_ = j.reportSize(j.growOnNode())
	}
}

// Modify gives a volume the parameters of an attributes class. It records nothing: after an error, repeat it.
func (m *Manager) Modify(ctx context.Context, spec *volume.Spec, attributesClass string) (err error) {
	defer func() { err = failure("modify", label(spec), err) }()
	s, err := m.subject(ctx, spec, capability.Modify)
	if err != nil {
		return err
	}
	class, err := m.scope(ctx).Catalog.AttributesClass(attributesClass, s.use.Plugin)
	if err != nil {
		return volume.Refuse(err)
	}
	secret := cmp.Or(s.use.Spec.Secrets.Modify, s.use.Spec.Secrets.Expand) // as with Kubernetes' resizer
	v := m.pinKey(s.key)
	defer m.locked(func() { m.unpin(v) })
	return m.run(ctx, v, func(j *job) error {
		j.use = s.use
		p, err := pluginAs[volume.Modifiable](j)
		if err != nil {
			return err
		}
		return j.call("modify", nil, secret, func(ctx context.Context, secret volume.Secret) error {
			return p.ModifyVolume(ctx, volume.ModifyVolumeRequest{Spec: s.use.Spec, MutableParameters: class.Parameters, Secret: secret})
		})
	})
}
