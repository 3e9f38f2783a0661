package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
	"github.com/volkit/volkit/volume/manifest"
)

// inputs is what a client brings along with each call.
type inputs struct {
	Drivers []Driver        `json:"drivers,omitempty"`
	Files   []manifest.File `json:"files,omitempty"`
}

// call is a node as one client sees it.
type call struct {
	n       *Node
	m       *manager.Manager
	sets    []*manifest.Set // the first that defines a name wins
	given   []Driver
	silent  error // of drivers that could not tell a query their name
	source  capability.Source
	catalog *capability.Catalog

	// processes are those that were added. unremembered are their drivers, if the node does not own the root.
	processes    []AddedProcess
	unremembered []Driver
}

// begin takes in a call's inputs. Only one that may change the node leaves a trace of them.
func (n *Node) begin(ctx context.Context, in inputs, changes bool) (context.Context, *call, error) {
	c := n.ownCall()
	files, err := manifest.ParseContext(ctx, in.Files...)
	if err != nil {
		return nil, nil, err
	}
	c.sets = slices.Insert(c.sets, 0, files)
	c.source = n.plugins
	if changes {
		c.given, err = n.drivers.learn(ctx, in.Drivers, files.Drivers)
	} else if c.given, err = n.drivers.identify(ctx, in.Drivers); !errors.Is(err, volume.ErrInvalid) {
		c.source, c.silent, err = c, err, nil
	}
	if err != nil {
		return nil, nil, err
	}
	c.meetProcesses(ctx)
	if c.catalog, err = capability.NewCatalog(c.source, c.classes()); err != nil {
		return nil, nil, verdict.Invalidf("%v", err)
	}
	return c.scope(ctx, c.catalog), c, nil
}

func (c *call) scope(ctx context.Context, catalog *capability.Catalog) context.Context {
	return manager.WithScope(ctx, manager.Scope{Catalog: catalog, Secrets: secrets{c.sets, c.n.cfg.Secrets}})
}

// drivers returns those that are remembered, as this call changes them.
func (c *call) drivers() map[string]Driver {
	all := map[string]Driver{}
	maps.Copy(all, c.n.drivers.memory().Drivers)
	for _, driver := range slices.Concat(c.unremembered, c.given) {
		if known := all[driver.Name]; known.Endpoint == driver.Endpoint {
			driver.Controller = cmp.Or(driver.Controller, known.Controller)
		}
		all[driver.Name] = driver
	}
	return all
}

// Provisioner lets a query try an endpoint or settings that the node does not remember.
func (c *call) Provisioner(ctx context.Context, name string) (*capability.Provisioner, error) {
	d := c.n.drivers
	driver, isDriver := c.drivers()[name]
	settings, set := c.sets[0].Drivers[name]
	if !isDriver || !set && driver == d.memory().Drivers[name] {
		p, err := c.n.plugins.Provisioner(ctx, name)
		if err != nil && !isDriver && c.silent != nil {
			err = fmt.Errorf("%w, and an endpoint is silent: %w", err, c.silent)
		}
		return p, err
	}
	if !set {
		settings = d.settings(name)
	}
	p := d.plugin(driver, func(string) volume.DriverSettings { return settings })
	defer func() { _ = p.Close() }()
	return volume.Capabilities(ctx, p)
}

// classes joins the files' classes, the configured ones, and those that need no file.
func (c *call) classes() (all capability.Classes) {
	add := func(more capability.Classes) {
		all.Storage = beneath(all.Storage, more.Storage, func(c capability.StorageClass) string { return c.Name })
		all.Snapshots = beneath(all.Snapshots, more.Snapshots, func(c capability.SnapshotClass) string { return c.Name })
		all.GroupSnapshots = beneath(all.GroupSnapshots, more.GroupSnapshots, func(c capability.SnapshotClass) string { return c.Name })
		all.Attributes = beneath(all.Attributes, more.Attributes, func(c capability.AttributesClass) string { return c.Name })
		all.Provisioners = beneath(all.Provisioners, more.Provisioners, func(p capability.Provisioner) string { return p.Name })
	}
	for _, set := range c.sets {
		add(set.Classes)
	}
	add(c.n.cfg.Classes)
	if len(all.Storage) > 0 {
		return c.withProcessClasses(all)
	}
	given := c.given
	if len(given) == 0 {
		given = c.n.given
	}
	all = withImpliedClass(all, "image", image.Name, len(given) == 0 && c.silent == nil)
	for _, name := range slices.Sorted(maps.Keys(c.drivers())) {
		all = withImpliedClass(all, name, name, len(given) == 1 && given[0].Name == name)
	}
	return c.withProcessClasses(all)
}

// beneath appends to top those of more whose names it lacks.
func beneath[T any](top, more []T, name func(T) string) []T {
	taken := map[string]bool{}
	for _, t := range top {
		taken[name(t)] = true
	}
	for _, t := range more {
		if !taken[name(t)] {
			top = append(top, t)
		}
	}
	return top
}

// secrets asks the files, and then the embedder.
type secrets struct {
	sets []*manifest.Set
	rest volume.SecretResolver
}

func (s secrets) Resolve(ctx context.Context, ref volume.SecretRef) (volume.Secret, error) {
	for _, set := range s.sets {
		if secret, ok := set.Secrets[volume.SecretRef{Namespace: cmp.Or(ref.Namespace, "default"), Name: ref.Name}]; ok {
			return secret, nil
		}
	}
	if s.rest == nil {
		return nil, fmt.Errorf("%w: give the file that defines it", volume.ErrNotFound)
	}
	return s.rest.Resolve(ctx, ref)
}

// defined returns the volume of that name in the files.
func (c *call) defined(name string) (spec *volume.Spec, err error) {
	for _, set := range c.sets {
		if spec, err = set.Spec(name); !errors.Is(err, volume.ErrNotFound) {
			break
		}
	}
	return spec, err
}

// volume finds a volume that was created here, or that the files define.
func (c *call) volume(name string) (*volume.Spec, error) {
	createdName, err := c.createdName(name)
	if err != nil {
		return nil, err
	}
	created, err := c.m.Volume(createdName)
	defined, definedErr := c.defined(name)
	switch {
	case created != nil && defined != nil && (created.Driver != defined.Driver || created.Handle != defined.Handle):
		return nil, verdict.Refusef(volume.ErrConflict, "%q names both a volume created here and one in the files: rename that one, or leave its file out", name)
	case !errors.Is(err, volume.ErrNotFound):
		return created, err
	case definedErr == nil:
		return defined, nil
	case !errors.Is(definedErr, volume.ErrNotFound):
		return nil, cmp.Or(c.checkNameIsFree(name), definedErr)
	}
	names := c.assets(manager.KindVolume)
	for _, set := range c.sets {
		names = append(names, set.VolumeNames()...)
	}
	hint := suggest.Hint(name, names, "create it, or give the file that defines it")
	return nil, volume.Refuse(fmt.Errorf("volume %.128q %w: %s", name, volume.ErrNotFound, hint))
}

// exists reports whether a volume or snapshot of that name was created here, in whatever state it is.
func (c *call) exists(kind manager.AssetKind, name string) bool {
	_, err := c.m.Asset(kind, name)
	return err == nil
}

// assets lists the names of the created volumes or, for any other kind, of the snapshots.
func (c *call) assets(kind manager.AssetKind) (names []string) {
	entries, _ := c.list(manager.ListRequest{Snapshots: kind != manager.KindVolume}) // only a selection can fail
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

// hinted is a hint as the end of a message, or "" for none.
func hinted(hint string) string {
	if hint == "" {
		return ""
	}
	return ": " + hint
}
