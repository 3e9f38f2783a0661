package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/volume/image"
)

// images returns the built-in plugin.
func (n *Node) images() *image.Plugin {
	plugin, _ := n.plugins.FindPluginByName(image.Name)
	images, _ := plugin.(*image.Plugin)
	return images
}

// growPools follows a raised poolSize. A failure stops no command: only a create needs the room, and that reports it.
func (c *call) growPools(ctx context.Context) {
	for _, class := range c.classes().Storage {
		if class.Provisioner != image.Name || class.Parameters[image.ParameterPoolSize] == "" {
			continue
		}
		if err := c.n.images().GrowPool(ctx, class.Name, class.Parameters); err != nil {
			c.n.log().Warn("cannot grow a pool", slog.String("class", class.Name), logging.Error(err))
		}
	}
}

// measureTimeout bounds a scrape's look at the disks.
const measureTimeout = 5 * time.Second

var (
	diskLabels        = []string{"path", "class"}
	diskSizeDesc      = prometheus.NewDesc("volkit_image_disk_size_bytes", "The size of a disk or pool that has images.", diskLabels, nil)
	diskAvailableDesc = prometheus.NewDesc("volkit_image_disk_available_bytes", "The room that it has left.", diskLabels, nil)
	diskFullDesc      = prometheus.NewDesc("volkit_image_disk_nearly_full", "1 if it has thin volumes and less than 15% left.", diskLabels, nil)
)

// diskCollector reports how full the disks of volkit/image are.
type diskCollector struct{ images *image.Plugin }

func (diskCollector) Describe(ch chan<- *prometheus.Desc) {
	ch <- diskSizeDesc
	ch <- diskAvailableDesc
	ch <- diskFullDesc
}

func (d diskCollector) Collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), measureTimeout)
	defer cancel()
	disks, _ := d.images.Disks(ctx) // doctor says what is wrong
	for _, disk := range disks {
		if disk.Err != nil {
			continue
		}
		report := func(desc *prometheus.Desc, value int64) {
			metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), disk.Path, disk.Class)
			if err == nil { // a path need not be UTF-8
				ch <- metric
			}
		}
		var nearlyFull int64
		if disk.NearlyFull() {
			nearlyFull = 1
		}
		report(diskSizeDesc, disk.Room.Total)
		report(diskAvailableDesc, disk.Room.Available)
		report(diskFullDesc, nearlyFull)
	}
}
