package image

import (
	"context"
	"slices"
	"sync"
	"time"
)

// mountReader lets the calls that wait for the mount table share one reading of it. The zero value is ready.
type mountReader struct {
	mu   sync.Mutex
	last *deviceMounts
}

// deviceMounts is one reading of the mount table, by device. It never changes.
type deviceMounts struct {
	begun    time.Time
	bySource map[string][]string
	// nodes has the mounts that may be binds of a device's node, by what deviceNumber says of them.
	nodes func() map[uint64][]string
}

// deviceMounts returns a reading that was begun after the call, so it has every mount that was made before.
func (d *devices) deviceMounts(ctx context.Context) (*deviceMounts, error) {
	asked := time.Now()
	d.mounts.mu.Lock()
	defer d.mounts.mu.Unlock()
	if last := d.mounts.last; last != nil && last.begun.After(asked) {
		return last, nil
	}
	reading := &deviceMounts{begun: time.Now(), bySource: map[string][]string{}}
	entries, err := d.Mounter.List(ctx, "/")
	if err != nil {
		return nil, err
	}
	var inMemory []string
	for _, e := range entries {
		reading.bySource[e.Source] = append(reading.bySource[e.Source], e.Path)
		if e.FSType == "devtmpfs" || e.FSType == "tmpfs" {
			inMemory = append(inMemory, e.Path)
		}
	}
	reading.nodes = sync.OnceValue(func() map[uint64][]string {
		nodes := map[uint64][]string{}
		for _, path := range inMemory {
			number := deviceNumber(path)
			nodes[number] = append(nodes[number], path)
		}
		return nodes
	})
	d.mounts.last = reading
	return reading, nil
}

// mayShow returns the mounts of a device's filesystem and the binds of its node, perhaps among others.
func (m *deviceMounts) mayShow(device string) []string {
	return slices.Concat(m.bySource[device], m.nodes()[deviceNumber(device)])
}
