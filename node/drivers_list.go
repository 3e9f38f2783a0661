package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/volkit/volkit/csi"
)

// DriverStatus describes one socket of a CSI driver: that of a process which was added, or one that the root remembers.
type DriverStatus struct {
	// Name is the process's, or else the driver's. Driver is empty until it has answered.
	Name     string `json:"name"`
	Driver   string `json:"driver"`
	Version  string `json:"version"`
	Role     string `json:"role"`
	Endpoint string `json:"endpoint"`
	// Health is "ready", "down", or "unused" for a process whose driver is reached at another socket. Error says more of the last two.
	Health string `json:"health"`
	Error  string `json:"error,omitempty"`
	// Volumes and Snapshots name those that need the driver: held, created, retained or in the files. Neither is nil.
	Volumes   []string `json:"volumes"`
	Snapshots []string `json:"snapshots"`
}

// The values of DriverStatus.Health.
const (
	DriverReady  = "ready"
	DriverDown   = "down"
	DriverUnused = "unused"
)

// Drivers lists the CSI drivers, and probes each. It waits two seconds at most for them.
func (c *Client) Drivers(ctx context.Context) ([]DriverStatus, error) {
	return listDrivers.send(ctx, c, struct{}{})
}

var listDrivers = define("drivers", reads, func(c *call, ctx context.Context, _ struct{}) ([]DriverStatus, error) {
	rows := c.driverRows(c.dependents())
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for i := range rows {
		probes.Go(func() { c.probe(ctx, &rows[i]) })
	}
	probes.Wait()
	_, unreadable := readProcesses(c.n.cfg.Root)
	return rows, unreadable
})

// driverRows asks no driver.
func (c *call) driverRows(byDriver map[string]dependents) []DriverStatus {
	rows := []DriverStatus{}
	for _, p := range c.processes {
		rows = append(rows, DriverStatus{Name: p.Name, Driver: p.Driver, Role: p.Role.String(), Endpoint: p.Endpoint()})
	}
	drivers := c.drivers()
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		endpoints := drivers[name].endpoints()
		roles := []Role{RoleNode, RoleController}
		if len(endpoints) == 1 {
			roles = []Role{""}
		}
		for i, endpoint := range endpoints {
			if !slices.ContainsFunc(rows, func(row DriverStatus) bool { return row.Endpoint == endpoint }) {
				rows = append(rows, DriverStatus{Name: name, Driver: name, Role: roles[i].String(), Endpoint: endpoint})
			}
		}
	}
	for i := range rows {
		row := &rows[i]
		row.Volumes, row.Snapshots = []string{}, []string{}
		inUse, remembered := drivers[row.Driver]
		if remembered && !slices.Contains(inUse.endpoints(), row.Endpoint) {
			row.Health = DriverUnused
			row.Error = fmt.Sprintf("driver %s is reached at %s: give each half of a split driver its role, or remove one of the two", row.Driver, inUse.Endpoint)
		} else if remembered {
			row.Volumes, row.Snapshots = byDriver[row.Driver].names()
		}
	}
	return rows
}

func (c *call) probe(ctx context.Context, row *DriverStatus) {
	var err error
	row.Version, err = c.versionIfReady(ctx, *row)
	if err != nil {
		row.Health = DriverDown
		row.Error = err.Error()
	}
	row.Health = cmp.Or(row.Health, DriverReady)
}

func (c *call) versionIfReady(ctx context.Context, row DriverStatus) (string, error) {
	plugin, err := csi.Dial(ctx, row.Endpoint, c.n.cfg.DriverOptions...)
	if err != nil {
		return "", err
	}
	defer func() { _ = plugin.Close() }()
	switch name := plugin.GetPluginName(); {
	case row.Driver == "":
		return "", errors.New("it has only just started")
	case name != row.Driver:
		return "", fmt.Errorf("it is the driver %s now, and was %s: remove it, and add it again", name, row.Driver)
	}
	if err := plugin.Ping(ctx); err != nil {
		return "", err
	}
	return plugin.Version(ctx)
}
