// Package metrics reports a manager's work to Prometheus.
//
//	volkit_calls_total{driver, step, outcome}            calls to plugins
//	volkit_call_duration_seconds{driver, step, outcome}  their latency
//	volkit_volumes{driver, state}                        volumes that are held or need work, and unfinished snapshots
//	volkit_volumes_stuck{driver}                         those of them that need an operator
//	volkit_repairs_total{driver}                         holders whose mount was made anew
//
// An outcome is "ok", "failed" if the call certainly did nothing, or else "unknown".
// No label holds the name of a volume or a workload.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

var (
	volumesDesc = prometheus.NewDesc("volkit_volumes", "Volumes that are held or need work.", []string{"driver", "state"}, nil)
	stuckDesc   = prometheus.NewDesc("volkit_volumes_stuck", "Volumes that retries alone are unlikely to mend.", []string{"driver"}, nil)
)

type collector struct {
	m       *manager.Manager
	calls   *prometheus.CounterVec
	latency *prometheus.HistogramVec
	repairs *prometheus.CounterVec
}

// New returns a collector that counts from now on. A scrape asks no driver and touches no volume.
func New(m *manager.Manager) prometheus.Collector {
	labels := []string{"driver", "step", "outcome"}
	c := &collector{
		m:     m,
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "volkit_calls_total", Help: "Calls to plugins."}, labels),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "volkit_call_duration_seconds", Help: "How long calls to plugins take.", Buckets: prometheus.ExponentialBuckets(0.001, 3, 12),
		}, labels),
		repairs: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "volkit_repairs_total", Help: "Holders whose mount was made anew."}, labels[:1]),
	}
	m.Observe(manager.Observer{Call: c.called, Event: func(e manager.Event) {
		if e.Kind == manager.EventRepaired {
			c.repairs.WithLabelValues(e.Driver).Inc()
		}
	}})
	return c
}

func (c *collector) called(call manager.Call) {
	outcome := "ok"
	if volume.MayHaveHappened(call.Err) {
		outcome = "unknown"
	} else if call.Err != nil {
		outcome = "failed"
	}
	c.calls.WithLabelValues(call.Driver, call.Step, outcome).Inc()
	c.latency.WithLabelValues(call.Driver, call.Step, outcome).Observe(call.Duration.Seconds())
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	c.calls.Describe(ch)
	c.latency.Describe(ch)
	c.repairs.Describe(ch)
	ch <- volumesDesc
	ch <- stuckDesc
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	c.calls.Collect(ch)
	c.latency.Collect(ch)
	c.repairs.Collect(ch)
	volumes, stuck := map[[2]string]float64{}, map[string]float64{}
	count := func(driver string, state manager.State, isStuck bool) {
		volumes[[2]string{driver, string(state)}]++
		stuck[driver] += 0 // a gauge of zero is reported too
		if isStuck {
			stuck[driver]++
		}
	}
	status := c.m.Status()
	for _, v := range status.Volumes {
		count(v.Driver, v.State, v.Stuck)
	}
	for _, a := range status.Assets {
		if a.State != manager.StateReady {
			count(a.Driver, a.State, a.Stuck)
		}
	}
	for labels, n := range volumes {
		ch <- prometheus.MustNewConstMetric(volumesDesc, prometheus.GaugeValue, n, labels[:]...)
	}
	for driver, n := range stuck {
		ch <- prometheus.MustNewConstMetric(stuckDesc, prometheus.GaugeValue, n, driver)
	}
}
