package capability

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Source tells what drivers offer. A plugin registry is one.
type Source interface {
	// Provisioner is called for every query that a class does not settle, and concurrently, so it keeps its own
	// cache. Any error means that the driver cannot be asked. It must return when ctx ends: the catalog
	// stops waiting for one that does not, except in a query about one class whose driver answered last time.
	Provisioner(ctx context.Context, name string) (*Provisioner, error)
}

var (
	errNoSource = errors.New("the catalog has no source of drivers")
	errNoReport = errors.New("it gave no report")
)

// ask expects a cached report from a driver that answered last time, and so spares it a goroutine.
func (c *Catalog) ask(ctx context.Context, driver string) report {
	if _, ok := c.answered.Load(driver); !ok {
		return c.await(ctx, driver)
	}
	r := c.call(ctx, driver)
	if r.err != nil {
		c.answered.Delete(driver)
	}
	return r
}

// await returns when ctx ends, even if the source does not.
func (c *Catalog) await(ctx context.Context, driver string) (r report) {
	switch {
	case driver == noProvisioner:
		return report{}
	case c.drivers == nil:
		return report{err: errNoSource}
	}
	done := make(chan report, 1)
	go func() { done <- c.call(ctx, driver) }()
	select {
	case r = <-done:
	case <-ctx.Done():
		r.err = context.Cause(ctx)
	}
	if r.err == nil {
		c.answered.Store(driver, struct{}{})
	} else {
		c.answered.Delete(driver)
	}
	return r
}

func (c *Catalog) call(ctx context.Context, driver string) (r report) {
	// On await's goroutine, no caller could recover from a plugin's panic.
	defer func() {
		if v := recover(); v != nil {
			r = report{err: fmt.Errorf("panic: %v", v)}
		}
	}()
	switch offer, err := c.drivers.Provisioner(ctx, driver); {
	case err != nil:
		return report{err: err}
	case offer == nil:
		return report{err: errNoReport}
	default:
		return report{offer: offer}
	}
}

// askAll asks each driver of the classes once, all at the same time, so that none uses up another's time.
func (c *Catalog) askAll(ctx context.Context, classes []*rules) map[string]*report {
	reports := map[string]*report{}
	var wg sync.WaitGroup
	for _, class := range classes {
		if reports[class.driver] == nil {
			r := new(report)
			reports[class.driver] = r
			wg.Go(func() { *r = c.await(ctx, class.driver) })
		}
	}
	wg.Wait()
	return reports
}
