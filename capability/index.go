package capability

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/obstacle"
	"github.com/volkit/volkit/internal/params"
)

// Kubernetes' marks of a default class. Only the exact value "true" counts.
const (
	defaultStorage     = "storageclass.kubernetes.io/is-default-class"
	defaultStorageBeta = "storageclass.beta.kubernetes.io/is-default-class"
	defaultSnapshot    = "snapshot.storage.kubernetes.io/is-default-class"
	defaultGroup       = "groupsnapshot.storage.kubernetes.io/is-default-class"
)

// listed is how many class names an error lists.
const listed = 8

// Driver returns the name of the plugin that serves the class: its Provisioner, or for
// one of Kubernetes' former built-in provisioners the CSI driver that replaced it.
func (c StorageClass) Driver() string { return params.Driver(c.Provisioner) }

func (c StorageClass) clone() StorageClass {
	c.Parameters, c.Annotations = maps.Clone(c.Parameters), maps.Clone(c.Annotations)
	c.MountOptions, c.AllowedTopologies = slices.Clone(c.MountOptions), slices.Clone(c.AllowedTopologies)
	for i, term := range c.AllowedTopologies {
		c.AllowedTopologies[i] = maps.Clone(term)
		for key, values := range term {
			c.AllowedTopologies[i][key] = slices.Clone(values)
		}
	}
	return c
}

func (c SnapshotClass) clone() SnapshotClass {
	c.Parameters, c.Annotations = maps.Clone(c.Parameters), maps.Clone(c.Annotations)
	return c
}

func (c AttributesClass) clone() AttributesClass {
	c.Parameters = maps.Clone(c.Parameters)
	return c
}

// head is what every kind of class has.
type head struct {
	name, driver string
	policy       Policy
}

func (c StorageClass) head() head    { return head{c.Name, c.Provisioner, c.ReclaimPolicy} }
func (c SnapshotClass) head() head   { return head{c.Name, c.Driver, c.DeletionPolicy} }
func (c AttributesClass) head() head { return head{c.Name, c.Driver, ""} }

type class[C any] interface {
	head() head
	clone() C
}

// shelf holds copies of the classes of one kind.
type shelf[C class[C]] struct {
	kind     string
	byName   map[string]C
	names    []string            // sorted
	byDriver map[string][]string // sorted
}

func (s *shelf[C]) fill(kind string, classes []C) error {
	s.kind, s.byName, s.byDriver = kind, make(map[string]C, len(classes)), map[string][]string{}
	for i, c := range classes {
		h := c.head()
		switch _, taken := s.byName[h.name]; {
		case h.name == "":
			return fmt.Errorf("%s number %d has no name: give it one", kind, i+1)
		case taken:
			return fmt.Errorf("%s %.256q is defined twice: remove or rename one", kind, h.name)
		case h.driver == "":
			return fmt.Errorf("%s %.256q names no provisioner or driver: give it a plugin's name", kind, h.name)
		case h.policy != "" && h.policy != Delete && h.policy != Retain:
			return fmt.Errorf("%s %.256q has the policy %.256q: use Delete or Retain", kind, h.name, h.policy)
		}
		s.byName[h.name] = c.clone()
	}
	s.names = slices.Sorted(maps.Keys(s.byName))
	for _, name := range s.names {
		driver := s.byName[name].head().driver
		s.byDriver[driver] = append(s.byDriver[driver], name)
	}
	return nil
}

func (s *shelf[C]) unknown(name string, among []string) error {
	return fmt.Errorf("%w: %w", ErrUnknownClass, obstacle.MissingClassError{Kind: s.kind, Name: name, Hint: hint(name, among, listed)})
}

// get returns a copy of one of driver's classes.
func (s *shelf[C]) get(name, driver string) (none C, _ error) {
	c, ok := s.byName[name]
	if !ok {
		return none, s.unknown(name, s.byDriver[driver])
	}
	if other := c.head().driver; other != driver {
		return none, fmt.Errorf("%w: %s %.256q is for driver %.256q: use one for %.256q", ErrUnknownClass, s.kind, name, other, driver)
	}
	return c.clone(), nil
}

// snapshotClass is get, with "" for the driver's only class or else the one that has the mark.
func snapshotClass(s *shelf[SnapshotClass], name, driver, mark string) (SnapshotClass, error) {
	if name != "" {
		return s.get(name, driver)
	}
	all := s.byDriver[driver]
	marked := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		return len(all) > 1 && s.byName[name].Annotations[mark] != "true"
	})
	switch {
	case len(all) == 0:
		return SnapshotClass{}, fmt.Errorf("%w: driver %.256q has no %s: add one", ErrUnknownClass, driver, s.kind)
	case len(marked) == 0:
		return SnapshotClass{}, fmt.Errorf(`%w: driver %.256q has no default %s: %s, or annotate one with %s: "true"`,
			ErrUnknownClass, driver, s.kind, hint("", all, listed), mark)
	case len(marked) > 1:
		return SnapshotClass{}, fmt.Errorf("%w: driver %.256q has more than one default %s: %s, or leave %s on only one",
			ErrUnknownClass, driver, s.kind, hint("", marked, listed), mark)
	}
	return s.get(marked[0], driver)
}

// index is one set of classes. It never changes once published.
type index struct {
	storage           shelf[StorageClass]
	snapshots, groups shelf[SnapshotClass]
	attributes        shelf[AttributesClass]
	written           map[string]*Provisioner
	defaultClass      string
	// rules are worked out at first use, so that Replace stays cheap for a caller that follows a cluster.
	rules map[string]func() *rules
}

func newIndex(classes Classes) (*index, error) {
	x := &index{written: map[string]*Provisioner{}, rules: make(map[string]func() *rules, len(classes.Storage))}
	if err := cmp.Or(
		x.storage.fill("storage class", classes.Storage),
		x.snapshots.fill("snapshot class", classes.Snapshots),
		x.groups.fill("group snapshot class", classes.GroupSnapshots),
		x.attributes.fill("attributes class", classes.Attributes),
	); err != nil {
		return nil, err
	}
	for i, p := range classes.Provisioners {
		if p.Name == "" {
			return nil, fmt.Errorf("hand-written provisioner number %d has no name: give it one", i+1)
		}
		if err := x.write(p); err != nil {
			return nil, fmt.Errorf("hand-written provisioner %.256q: %w", p.Name, err)
		}
	}
	for _, name := range x.storage.names {
		x.rules[name] = sync.OnceValue(func() *rules { return x.rulesOf(x.storage.byName[name]) })
		c := x.storage.byName[name]
		marked := c.Annotations[defaultStorage] == "true" || c.Annotations[defaultStorageBeta] == "true"
		if marked && (x.defaultClass == "" || c.Created.After(x.storage.byName[x.defaultClass].Created)) {
			x.defaultClass = name
		}
	}
	if len(x.storage.names) == 1 {
		sole := x.storage.byName[x.storage.names[0]]
		if sole.Annotations[defaultStorage] != "false" && sole.Annotations[defaultStorageBeta] != "false" {
			x.defaultClass = sole.Name
		}
	}
	return x, nil
}

// write adds a copy of a hand-written entry, with reasons that say where they come from.
func (x *index) write(p Provisioner) (err error) {
	if x.written[p.Name] != nil {
		return errors.New("it is defined twice: remove one")
	}
	entry := &Provisioner{Name: p.Name, Filesystems: map[string]map[Feature]Answer{}}
	if entry.Features, err = signed(p.Name, p.Features); err != nil {
		return err
	}
	for fs, answers := range p.Filesystems {
		if entry.Filesystems[fs], err = signed(p.Name, answers); err != nil {
			return err
		}
	}
	x.written[p.Name] = entry
	return nil
}

func signed(provisioner string, answers map[Feature]Answer) (map[Feature]Answer, error) {
	out := make(map[Feature]Answer, len(answers))
	for f, a := range answers {
		if err := f.check(); err != nil {
			return nil, err
		}
		if !a.definite() && a.Verdict != Unknown {
			return nil, fmt.Errorf("the answer for %s is %.256q: use yes, no or unknown", f, a.Verdict)
		}
		reason := fmt.Sprintf("the hand-written entry for provisioner %q says %s to %s", provisioner, a.Verdict, f)
		if a.Reason != "" {
			reason += " (" + a.Reason + ")"
		}
		if a.Verdict != Yes {
			reason += ": edit the entry if that is wrong"
		}
		out[f] = Answer{Verdict: a.Verdict, Reason: reason}
	}
	return out, nil
}

// find returns the rules of a storage class, or for "" of the default one.
func (x *index) find(name string) (*rules, error) {
	if rules, ok := x.rules[cmp.Or(name, x.defaultClass)]; ok {
		return rules(), nil
	}
	if name == "" {
		return nil, fmt.Errorf(`%w: no storage class is the default (annotated %s: "true"): %s`,
			ErrUnknownClass, defaultStorage, hint("", x.storage.names, listed))
	}
	return nil, x.storage.unknown(name, x.storage.names)
}
