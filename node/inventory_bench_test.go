package node_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/node"
)

// BenchmarkInventory asks an agent with 1,000 volumes and one with 10,000 in turn, and reports the medians and their ratio.
func BenchmarkInventory(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("sockets under a long root need Linux")
	}
	small := agentWithVolumes(b, 1_000)
	large := agentWithVolumes(b, 10_000)
	compare := func(name string, call func(*testing.B, inventory)) {
		b.Run(name, func(b *testing.B) {
			timed := func(of inventory) time.Duration {
				start := time.Now()
				call(b, of)
				return time.Since(start)
			}
			var smallTimes, largeTimes []time.Duration
			for b.Loop() {
				smallTimes = append(smallTimes, timed(small))
				largeTimes = append(largeTimes, timed(large))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMillis(smallTimes), "ms-at-1k")
			b.ReportMetric(medianMillis(largeTimes), "ms-at-10k")
			b.ReportMetric(medianMillis(largeTimes)/medianMillis(smallTimes), "ratio")
		})
	}
	compare("ls", func(b *testing.B, of inventory) {
		entries, err := of.client.List(b.Context(), node.ListRequest{})
		require.NoError(b, err)
		require.Len(b, entries, of.volumes)
	})
	compare("label", func(b *testing.B, of inventory) {
		entries, err := of.client.List(b.Context(), node.ListRequest{Labels: []string{"owner=user-500"}})
		require.NoError(b, err)
		require.Len(b, entries, 1)
	})
	compare("inspect", func(b *testing.B, of inventory) {
		_, err := of.client.Inspect(b.Context(), node.InspectRequest{Name: "volume-500"})
		require.NoError(b, err)
	})
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e3
}

// inventory is a client of an agent, and how many volumes that has.
type inventory struct {
	client  *node.Client
	volumes int
}

// agentWithVolumes creates labelled volumes on a CSI driver, and serves their root.
func agentWithVolumes(b *testing.B, volumes int) inventory {
	machine := mounttest.New(b)
	driver := csitest.New(b, csitest.Config{Mounter: machine, Create: true})
	cfg := node.Config{Config: manager.Config{Root: filepath.Join(machine.Dir(), "root"), Mounter: machine}}
	client := node.NewClient(cfg)
	cfg.Drivers = at(driver)
	n, err := node.Open(b.Context(), cfg)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, n.Close()) })

	const creators = 100 // they share their commits
	errs := make([]error, volumes)
	var creating sync.WaitGroup
	for first := range creators {
		creating.Go(func() {
			for i := first; i < volumes; i += creators {
				labels := map[string]string{"owner": fmt.Sprint("user-", i), "tier": "gold"}
				_, errs[i] = n.Manager().Create(b.Context(), manager.CreateRequest{Name: fmt.Sprint("volume-", i), Size: mib, Labels: labels})
			}
		})
	}
	creating.Wait()
	require.NoError(b, errors.Join(errs...))

	ctx, stop := context.WithCancel(b.Context())
	ready := make(chan struct{})
	served := make(chan error, 1)
	go func() { served <- n.Serve(ctx, node.AgentConfig{Ready: func(string) { close(ready) }}) }()
	select {
	case <-ready:
	case err := <-served:
		b.Fatal(err)
	}
	b.Cleanup(func() {
		stop()
		require.NoError(b, <-served)
	})
	return inventory{client: client, volumes: volumes}
}
