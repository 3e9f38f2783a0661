package csitest_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/mount/mounttest"
)

// BenchmarkUpAndDown shows whether the driver's own cost per call grows with the number of volumes.
func BenchmarkUpAndDown(b *testing.B) {
	for _, n := range []int{1000, 10000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			base := newCaller(b, mounttest.New(b), csitest.Config{Attach: true, Stage: true, NoMounts: true})
			callers := make([]caller, n)
			for i := range callers {
				callers[i] = base.volume(strconv.Itoa(i))
			}
			each := func(f func(*caller) error) {
				var wg sync.WaitGroup
				for worker := range 64 {
					wg.Go(func() {
						for i := worker; i < n; i += 64 {
							assert.NoError(b, f(&callers[i]))
						}
					})
				}
				wg.Wait()
			}
			for b.Loop() {
				each((*caller).attach)
				each(func(c *caller) error { return errors.Join(c.stage(), c.publish()) })
				each(func(c *caller) error { return errors.Join(c.unpublish(), c.unstage(), c.detach()) })
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n*6), "µs/call")
		})
	}
}
