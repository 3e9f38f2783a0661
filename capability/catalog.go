package capability

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Catalog joins classes with what their drivers offer. It is safe for concurrent use. Make one with NewCatalog.
type Catalog struct {
	drivers  Source
	index    atomic.Pointer[index]
	answered sync.Map // the names of the drivers whose last query succeeded
}

// Table is every answer about one storage class.
type Table struct {
	Name string `json:"name"`
	// Provisioner is as the class spells it.
	Provisioner string `json:"provisioner"`
	// Default marks the class that the name "" stands for.
	Default  bool               `json:"default,omitempty"`
	Features map[Feature]Answer `json:"features"`
}

// NewCatalog checks and copies classes. It asks no driver. If drivers is nil, none can be asked.
//
// It refuses a missing or repeated name, a missing driver, and a policy or hand-written answer that does not
// exist. Bad parameters and annotations cost only their own class, which answers No with the reason.
func NewCatalog(drivers Source, classes Classes) (*Catalog, error) {
	c := &Catalog{drivers: drivers}
	if err := c.Replace(classes); err != nil {
		return nil, err
	}
	return c, nil
}

// Replace swaps all classes at once, under NewCatalog's rules. On error the old ones stay.
func (c *Catalog) Replace(classes Classes) error {
	x, err := newIndex(classes)
	if err == nil {
		c.index.Store(x)
	}
	return err
}

// Can tells whether a storage class, or for "" the default one, offers a feature. Its only errors wrap
// ErrUnknownClass or ErrUnknownFeature: a driver that cannot be asked before ctx ends gives an answer.
func (c *Catalog) Can(ctx context.Context, class string, f Feature) (Answer, error) {
	r, err := c.index.Load().find(class)
	if err != nil {
		return Answer{}, err
	}
	if err := f.check(); err != nil {
		return Answer{}, err
	}
	return c.decide(ctx, r, f), nil
}

// Judge is Can for a class that need not be in the catalog. The catalog's snapshot
// classes and hand-written entries apply to it. A feature that does not exist is a No.
func (c *Catalog) Judge(ctx context.Context, class StorageClass, f Feature) Answer {
	if err := f.check(); err != nil {
		return Answer{Verdict: No, Reason: err.Error()}
	}
	return c.decide(ctx, c.index.Load().rulesOf(class), f)
}

func (c *Catalog) decide(ctx context.Context, r *rules, f Feature) Answer {
	if no, ok := r.refused[f]; ok {
		return no
	}
	return r.answer(f, c.ask(ctx, r.driver))
}

// Table returns Can's answer for every feature of a storage class, or for "" of the default one.
func (c *Catalog) Table(ctx context.Context, class string) (Table, error) {
	x := c.index.Load()
	r, err := x.find(class)
	if err != nil {
		return Table{}, err
	}
	return x.table(r, c.ask(ctx, r.driver)), nil
}

// Tables returns every storage class's table, sorted by name. It asks each driver once, all at the same time.
func (c *Catalog) Tables(ctx context.Context) []Table {
	x := c.index.Load()
	classes := x.allowing(nil)
	reports := c.askAll(ctx, classes)
	tables := make([]Table, len(classes))
	for i, r := range classes {
		tables[i] = x.table(r, *reports[r.driver])
	}
	return tables
}

// Matching returns the sorted names of the storage classes that answer Yes to all the features.
// It asks drivers as Tables does. Its only error wraps ErrUnknownFeature.
func (c *Catalog) Matching(ctx context.Context, features ...Feature) ([]string, error) {
	for _, f := range features {
		if err := f.check(); err != nil {
			return nil, err
		}
	}
	x := c.index.Load()
	if len(features) == 0 {
		return slices.Clone(x.storage.names), nil
	}
	classes := x.allowing(features)
	reports := c.askAll(ctx, classes)
	var names []string
	for _, r := range classes {
		if !slices.ContainsFunc(features, func(f Feature) bool { return r.answer(f, *reports[r.driver]).Verdict != Yes }) {
			names = append(names, r.name)
		}
	}
	return names, nil
}

// allowing returns the storage classes that refuse none of the features, sorted by name.
func (x *index) allowing(features []Feature) (classes []*rules) {
	for _, name := range x.storage.names {
		if r := x.rules[name](); !slices.ContainsFunc(features, r.refuses) {
			classes = append(classes, r)
		}
	}
	return classes
}

func (x *index) table(r *rules, from report) Table {
	t := Table{Name: r.name, Provisioner: x.storage.byName[r.name].Provisioner, Default: r.name == x.defaultClass,
		Features: make(map[Feature]Answer, len(features))}
	for _, f := range features {
		t.Features[f] = r.answer(f, from)
	}
	return t
}

// StorageClass returns a copy of a storage class. The name "" stands for the default: of those
// annotated storageclass.kubernetes.io/is-default-class: "true", the newest, and then the first by name.
// A sole class is the default too, unless it is annotated "false".
func (c *Catalog) StorageClass(name string) (StorageClass, error) {
	x := c.index.Load()
	r, err := x.find(name)
	if err != nil {
		return StorageClass{}, err
	}
	return x.storage.byName[r.name].clone(), nil
}

// SnapshotClass returns a copy of one of driver's snapshot classes. The name "" stands for its
// only one, or else the only one annotated snapshot.storage.kubernetes.io/is-default-class: "true".
func (c *Catalog) SnapshotClass(name, driver string) (SnapshotClass, error) {
	return snapshotClass(&c.index.Load().snapshots, name, driver, defaultSnapshot)
}

// GroupSnapshotClass is SnapshotClass for groups, whose annotation is groupsnapshot.storage.kubernetes.io/is-default-class.
func (c *Catalog) GroupSnapshotClass(name, driver string) (SnapshotClass, error) {
	return snapshotClass(&c.index.Load().groups, name, driver, defaultGroup)
}

// AttributesClass returns a copy of one of driver's attributes classes. There is no default.
func (c *Catalog) AttributesClass(name, driver string) (AttributesClass, error) {
	return c.index.Load().attributes.get(name, driver)
}
