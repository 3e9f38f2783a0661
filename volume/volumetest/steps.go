package volumetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// vol is a volume as its caller knows it.
type vol struct {
	r          *rig
	spec       *volume.Spec
	traits     volume.Traits
	attaches   bool
	staging    string // empty if the volume is not staged
	attachment volume.Attachment
}

// step is one call to the plugin.
type step struct {
	name string
	v    *vol
	// path is what the step acts on, and dir what the caller must make first. Either may be empty.
	path, dir string
	call      func(context.Context, *volume.Spec) error
	// verify, if set, checks the work of a call that reported success.
	verify func()
	// storage marks a call that is no part of a holder's life.
	storage bool
}

// newPath returns a path whose parent does not exist yet.
func (r *rig) newPath(name string) string {
	r.paths++
	return filepath.Join(r.m.Dir(), "volumetest", strconv.Itoa(r.paths), name)
}

// newVolume needs every earlier volume to be down.
func (r *rig) newVolume() *vol {
	v := &vol{r: r, spec: r.cfg.Spec(r.t, r.faulty, r.plugin).Clone()}
	r.baseline = r.mounts()
	return v.describe()
}

// describe asks the plugin how to treat v.
func (v *vol) describe() *vol {
	r := v.r
	ask := func(name string, call func(context.Context, *volume.Spec) error) {
		r.do(step{name: name, v: v, call: call})
	}
	ask("CanSupport", func(_ context.Context, spec *volume.Spec) error {
		if !r.plugin.CanSupport(spec) {
			r.broke(ruleIdentity, "CanSupport rejects the spec of one of its volumes, whose driver is %q", spec.Driver)
		}
		return nil
	})
	if p, ok := r.plugin.(volume.Describer); ok {
		ask("Describe", func(_ context.Context, spec *volume.Spec) (err error) {
			v.traits, err = p.Describe(spec)
			return err
		})
	}
	if p, ok := r.plugin.(volume.Attachable); ok {
		ask("CanAttach", func(ctx context.Context, spec *volume.Spec) (err error) {
			v.attaches, err = p.CanAttach(ctx, spec)
			return err
		})
	}
	if p, ok := r.plugin.(volume.DeviceMountable); ok {
		ask("CanDeviceMount", func(ctx context.Context, spec *volume.Spec) error {
			stages, err := p.CanDeviceMount(ctx, spec)
			if stages {
				v.staging = r.newPath("staging")
			}
			return err
		})
	}
	return v
}

func (r *rig) secret() volume.Secret { return maps.Clone(r.cfg.Secret) }

// up returns the steps that give h its volume, in order.
func (h *holder) up() (steps []step) {
	v, r := h.vol, h.r
	if v.attaches {
		steps = append(steps, step{name: "Attach", v: v, call: func(ctx context.Context, spec *volume.Spec) error {
			a, err := r.plugin.(volume.Attachable).Attach(ctx, volume.AttachRequest{Spec: spec, Secret: r.secret()})
			if err == nil {
				v.attachment = a
			}
			return err
		}})
	}
	if v.staging != "" {
		steps = append(steps, step{name: "MountDevice", v: v, path: v.staging, dir: v.staging, call: func(ctx context.Context, spec *volume.Spec) error {
			return r.plugin.(volume.DeviceMountable).MountDevice(ctx, volume.MountDeviceRequest{
				Spec: spec, StagingPath: v.staging, Attachment: v.attachment, Secret: r.secret(),
			})
		}})
	}
	return append(steps, h.setUp())
}

// down returns the inverses of up, in the order in which they are due.
func (h *holder) down() []step {
	v, r, steps := h.vol, h.r, []step{h.tearDown()}
	if v.staging != "" {
		steps = append(steps, step{name: "UnmountDevice", v: v, path: v.staging,
			call: func(ctx context.Context, spec *volume.Spec) error {
				return r.plugin.(volume.DeviceMountable).UnmountDevice(ctx, volume.UnmountDeviceRequest{Spec: spec, StagingPath: v.staging})
			},
			verify: func() {
				if r.inspect(v.staging).Mounted {
					r.broke(ruleCleanUp, "UnmountDevice succeeded, and the staging path is still mounted")
				}
			},
		})
	}
	if v.attaches {
		steps = append(steps, step{name: "Detach", v: v, call: func(ctx context.Context, spec *volume.Spec) error {
			return r.plugin.(volume.Attachable).Detach(ctx, volume.DetachRequest{Spec: spec, Attachment: v.attachment, Secret: r.secret()})
		}})
	}
	return steps
}

func (h *holder) setUp() step {
	return step{name: "SetUp", v: h.vol, path: h.target, dir: filepath.Dir(h.target), verify: h.isUp,
		call: func(ctx context.Context, spec *volume.Spec) error {
			id := "workload-" + filepath.Base(filepath.Dir(h.target))
			return h.r.plugin.SetUp(ctx, volume.SetUpRequest{
				Spec: spec, TargetPath: h.target, StagingPath: h.staging, Attachment: h.attachment,
				ReadOnly: h.readOnly, Secret: h.r.secret(), WorkloadInfo: volume.WorkloadInfo{Name: id, UID: id},
			})
		},
	}
}

func (h *holder) tearDown() step {
	return step{name: "TearDown", v: h.vol, path: h.target, verify: h.isDown,
		call: func(ctx context.Context, spec *volume.Spec) error {
			return h.r.plugin.TearDown(ctx, volume.TearDownRequest{Spec: spec, TargetPath: h.target})
		},
	}
}

// do takes steps that must succeed. Like any caller, it waits out a call that was given up on.
func (r *rig) do(steps ...step) {
	for _, s := range steps {
		if s.storage && r.cancelFirst {
			r.cancelled(s)
		}
		err := r.try(r.ctx, s)
		for end := time.Now().Add(r.patience); errors.Is(err, volume.ErrPending) && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
			err = r.try(r.ctx, s)
		}
		r.must(s.name, err)
	}
}

// try takes a step that may fail, and holds it to the rules that apply to every call.
func (r *rig) try(ctx context.Context, s step) error {
	spec := r.prepare(s)
	before := r.traces(s)
	err := s.run(ctx, spec)
	r.judge(s, spec, err)
	if err != nil && !volume.MayHaveHappened(err) && !errors.Is(err, volume.ErrPending) {
		if after := r.traces(s); !slices.Equal(before, after) {
			r.broke(ruleNoEffect, "%s failed with %q, marked NoEffect, yet before it there was %q and now there is %q", s.name, err, before, after)
		}
	}
	return err
}

func (r *rig) prepare(s step) *volume.Spec {
	if s.dir != "" {
		r.sure(os.MkdirAll(s.dir, 0o750))
	}
	return s.v.spec.Clone()
}

func (s step) run(ctx context.Context, spec *volume.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return s.call(ctx, spec)
}

func (r *rig) judge(s step, spec *volume.Spec, err error) {
	r.keepsSecrets(s.name, err)
	if !reflect.DeepEqual(spec, s.v.spec) {
		r.broke(ruleSpec, "%s changed the spec", s.name)
	}
	if err == nil && s.verify != nil {
		s.verify()
	}
}

// traces lists what a step can be seen to change.
func (r *rig) traces(s step) (traces []string) {
	for _, path := range r.mounts() {
		traces = append(traces, "a mount at "+path)
	}
	if s.path != "" {
		if kind := r.inspect(s.path).Kind; kind != mount.Missing {
			traces = append(traces, fmt.Sprintf("a %v at %s", kind, s.path))
		}
	}
	return traces
}
