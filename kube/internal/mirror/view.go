package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
)

type key struct{ kind, name string }

// View is the cluster at one moment. It never changes.
type View struct {
	objects map[key]*Object
	probed  map[string]*Object // by driver
	at      time.Time
	expires time.Time // when the next probed entry goes stale, if any will
}

// newView takes objects over, and returns the classes among them that are in force.
func newView(objects map[key]*Object, now time.Time) (*View, capability.Classes) {
	v := &View{objects: objects, probed: map[string]*Object{}, at: now}
	var all capability.Classes
	var entries []*Object
	for _, o := range objects {
		switch {
		case o.Fault != nil:
		case o.Capability != nil:
			entries = append(entries, o)
		default:
			all.Storage = append(all.Storage, o.classes.Storage...)
			all.Snapshots = append(all.Snapshots, o.classes.Snapshots...)
			all.GroupSnapshots = append(all.GroupSnapshots, o.classes.GroupSnapshots...)
			all.Attributes = append(all.Attributes, o.classes.Attributes...)
		}
	}
	// Of two hand-written entries the older wins, so that a newcomer cannot change answers that are relied on.
	slices.SortFunc(entries, func(a, b *Object) int {
		return cmp.Or(a.Capability.CreationTimestamp.Compare(b.Capability.CreationTimestamp.Time), cmp.Compare(a.Ref.Name, b.Ref.Name))
	})
	written := map[string]string{}
	for _, o := range entries {
		if o.probed != nil {
			v.addProbed(o)
			continue
		}
		p := o.classes.Provisioners[0]
		if first, taken := written[p.Name]; taken {
			objects[key{Provisioner, o.Ref.Name}] = &Object{Ref: o.Ref, Capability: o.Capability,
				Fault: fmt.Errorf("ProvisionerCapability %q already describes provisioner %q: merge the two, or delete one", first, p.Name)}
			continue
		}
		written[p.Name] = o.Ref.Name
		all.Provisioners = append(all.Provisioners, p)
	}
	return v, all
}

func (v *View) addProbed(o *Object) {
	seen := LastSeen(o.Capability)
	if other := v.probed[o.probed.Name]; other == nil || seen.After(LastSeen(other.Capability)) {
		v.probed[o.probed.Name] = o
	}
	if stale := seen.Add(convert.StaleAfter); stale.After(v.at) && (v.expires.IsZero() || stale.Before(v.expires)) {
		v.expires = stale
	}
}

// LastSeen returns when a probed entry's driver last answered, or if it never did, when the entry was made.
func LastSeen(p *v1alpha1.ProvisionerCapability) time.Time {
	return cmp.Or(p.Status.LastReached, &p.CreationTimestamp).UTC()
}

// provisioner's errors name no elapsed time, so that the answers change only when the facts do.
func (v *View) provisioner(name string, now time.Time) (*capability.Provisioner, error) {
	o := v.probed[name]
	if o == nil {
		return nil, errors.New("no sidecar has published a ProvisionerCapability for it")
	}
	p := o.Capability
	switch reachable := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReachable); {
	case reachable != nil && reachable.Status == "False":
		return nil, fmt.Errorf("its sidecar cannot reach it: %s", cmp.Or(reachable.Message, reachable.Reason))
	case p.Status.LastReached == nil:
		return nil, errors.New("its sidecar has not reached it yet")
	case now.Sub(LastSeen(p)) >= convert.StaleAfter:
		return nil, fmt.Errorf("no sidecar has reached it since %s", LastSeen(p).Format(time.RFC3339))
	}
	return o.probed, nil
}

// Get returns an object, or nil.
func (v *View) Get(kind, name string) *Object { return v.objects[key{kind, name}] }

// All returns every object, in no order.
func (v *View) All() iter.Seq[*Object] { return maps.Values(v.objects) }

// Changed returns the objects that came, went or changed since before, and the entries that have gone stale.
func (v *View) Changed(before *View) (changed []*Object) {
	for k, o := range v.objects {
		old := before.objects[k]
		if old == nil || old.Ref != o.Ref || o.staleAt(v.at) != o.staleAt(before.at) {
			changed = append(changed, o)
		}
	}
	for k, o := range before.objects {
		if v.objects[k] == nil {
			changed = append(changed, o)
		}
	}
	return changed
}

func (o *Object) staleAt(t time.Time) bool {
	return o.probed != nil && t.Sub(LastSeen(o.Capability)) >= convert.StaleAfter
}
