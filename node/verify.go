package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// VerifyRequest names the class to try, or for "" the default one.
type VerifyRequest struct {
	Class string `json:"class,omitempty"`
	// Size is that of the scratch volumes, in bytes; one grows to three times that. The default is 1 GiB,
	// or as much as the class has room for.
	Size int64 `json:"size,omitempty"`
}

// Trial is one feature, tried for real.
type Trial struct {
	Name    string             `json:"name"`
	Claimed capability.Verdict `json:"claimed"`
	// Observed is unknown if the feature could not be tried, or the result could not be seen.
	Observed capability.Verdict `json:"observed"`
	// Failed says that a claim was false, or that the driver said OK and did something else.
	Failed bool   `json:"failed,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Verify makes scratch volumes of a class, tries each feature on them, and deletes them whatever the class's
// policies say. A failed trial is no error. It touches no other volume, and cleans up also when ctx ends; what a
// killed process leaves goes with the next Verify, Reconcile or Prune. Its names start with "volkit-verify-".
func (c *Client) Verify(ctx context.Context, req VerifyRequest) ([]Trial, error) {
	return verify.send(ctx, c, req)
}

const (
	scratchPrefix  = "volkit-verify-"
	sweepTimeout   = time.Minute
	maxScratch     = 1 << 50
	defaultScratch = 1 << 30
	minScratch     = 16 << 20
	// scratchAtOnce is how many times their size the scratch volumes and the snapshot take together, at most.
	scratchAtOnce = 8
)

func checkUnreserved(name string) error {
	if isScratch(name) {
		return verdict.Invalidf("names that start with %q are for verify's scratch volumes: choose another", scratchPrefix)
	}
	return nil
}

var verify = define("verify", owns, func(c *call, ctx context.Context, req VerifyRequest) (results []Trial, err error) {
	if req.Size < 0 || req.Size > maxScratch {
		return nil, verdict.Invalidf("the size of a scratch volume must be positive, and at most 1 PiB")
	}
	table, err := c.catalog.Table(ctx, req.Class)
	if err != nil {
		return nil, volume.Refuse(err)
	}
	if err := table.Features[capability.Create].Err(); err != nil {
		return nil, volume.Refuse(fmt.Errorf("cannot make scratch volumes: %w", err))
	}
	disposable := c.classes()
	for i := range disposable.Storage {
		disposable.Storage[i].ReclaimPolicy = capability.Delete
	}
	for i := range disposable.Snapshots {
		disposable.Snapshots[i].DeletionPolicy = capability.Delete
	}
	catalog, err := capability.NewCatalog(c.n.plugins, disposable)
	if err != nil {
		return nil, err
	}
	ctx = c.scope(ctx, catalog)

	select {
	case c.n.verifying <- struct{}{}:
		defer func() { <-c.n.verifying }()
	case <-ctx.Done():
		return nil, volume.Postpone(fmt.Errorf("another verify is running: %w", ctx.Err()))
	}
	if err := c.sweep(ctx); err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepTimeout)
		defer cancel()
		err = errors.Join(err, c.sweep(ctx))
	}()
	b := &bench{call: c, ctx: ctx, class: table.Name, size: req.Size, passed: map[string]bool{}}
	if req.Size == 0 {
		b.size = b.sizeThatFits()
	}
	for _, t := range trials {
		result := b.try(t, table)
		if ctx.Err() != nil {
			return results, fmt.Errorf("verify was cut short at %s: %w", t.name, ctx.Err())
		}
		if b.source == nil && b.noRoom != nil {
			return nil, b.noRoom
		}
		results = append(results, result)
	}
	return results, nil
})

// sizeThatFits is the default size, or less in a class that says it has too little room.
func (b *bench) sizeThatFits() int64 {
	available, err := b.m.Capacity(b.ctx, b.class)
	if err != nil || available == 0 { // a driver that has no idea may say 0
		return defaultScratch
	}
	size := available / scratchAtOnce / minScratch * minScratch
	return min(max(size, minScratch), defaultScratch)
}

func (b *bench) try(t trial, table capability.Table) Trial {
	claim, asked := table.Features[t.feature]
	r := Trial{Name: t.name, Claimed: cmp.Or(t.claimed, claim.Verdict), Observed: capability.Unknown}
	switch {
	case asked && claim.Verdict == capability.No:
		r.Detail = "not tried: " + claim.Reason
		return r
	case t.after != "" && !b.passed[t.after]:
		r.Detail = "not tried: it needs " + t.after
		return r
	}
	b.caveat = ""
	err := t.run(b)
	if err = cmp.Or(err, b.releaseAll(b.ctx)); err == nil {
		r.Observed, b.passed[t.name] = capability.Yes, true
		r.Detail = b.caveat
		return r
	}
	if errors.Is(err, volume.ErrExhausted) { // which disproves no claim
		b.noRoom = fmt.Errorf("class %q cannot take scratch volumes of %s: make room, or give verify a smaller size: %w", b.class, quantity.Format(b.size), err)
		r.Detail = "not tried: " + b.noRoom.Error()
		return r
	}
	r.Detail = err.Error()
	if _, ok := errors.AsType[unseenError](err); !ok {
		_, lied := errors.AsType[lieError](err)
		r.Observed, r.Failed = capability.No, lied || r.Claimed == capability.Yes
	}
	return r
}

// releaseAll ends every scratch holder. Their data does not matter, so what will not go is forced.
func (c *call) releaseAll(ctx context.Context) (errs error) {
	for _, workload := range c.workloads() {
		if !strings.HasPrefix(workload, scratchPrefix) {
			continue
		}
		if err := c.m.ReleaseWorkload(ctx, workload); err != nil {
			errs = errors.Join(errs, err)
			if errors.Is(err, manager.ErrStillMounted) {
				errs = errors.Join(errs, c.m.ReleaseWorkload(ctx, workload, manager.Force()))
			}
		}
	}
	return errs
}

// sweep removes all that verify has made. It needs n.verifying.
func (c *call) sweep(ctx context.Context) (err error) {
	_ = c.releaseAll(ctx) // a volume that is still held says so below
	// What was made from another goes before it.
	for _, name := range []string{"shared", "block", "clone", "restore", "snapshot", "source"} {
		if name == "snapshot" {
			err = errors.Join(err, c.m.DeleteSnapshot(ctx, scratchPrefix+name))
		} else {
			err = errors.Join(err, c.m.Delete(ctx, scratchPrefix+name))
		}
	}
	if err != nil {
		return fmt.Errorf("verify's scratch volumes are left, until the next reconcile: %w", err)
	}
	return nil
}

func (c *call) sweepIfIdle(ctx context.Context) error {
	select {
	case c.n.verifying <- struct{}{}:
		defer func() { <-c.n.verifying }()
		return c.sweep(ctx)
	default:
		return nil
	}
}
