package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// RemoveDriverRequest has a name as Drivers lists it.
type RemoveDriverRequest struct {
	Name string `json:"name"`
}

// DriverRemoval is the outcome of RemoveDriver. Removing one that does not exist succeeds.
type DriverRemoval struct {
	Existed bool `json:"existed"`
	// Hint names what may have been meant, if it did not exist.
	Hint string `json:"hint,omitempty"`
	// State is the driver's own directory, if that holds anything, and so was kept.
	State string `json:"state,omitempty"`
}

// RemoveDriver forgets the processes of a name, and their driver. It stops none, and deletes no data.
// While a volume or a snapshot needs the driver it gives volume.ErrConflict, and names them. Those that are retained or in the files count.
func (c *Client) RemoveDriver(ctx context.Context, req RemoveDriverRequest) (DriverRemoval, error) {
	return removeDriver.send(ctx, c, req)
}

var removeDriver = define("drivers/rm", owns, func(c *call, _ context.Context, req RemoveDriverRequest) (removal DriverRemoval, _ error) {
	c.n.processesMu.Lock()
	defer c.n.processesMu.Unlock()
	dependents := c.dependents()
	rows := c.driverRows(dependents)
	var names []string
	for _, row := range rows {
		names = append(names, row.Name)
	}
	if i := slices.IndexFunc(rows, func(row DriverStatus) bool { return row.Driver == req.Name }); i >= 0 && !slices.Contains(names, req.Name) {
		return removal, verdict.Invalidf("driver %s was added as %q: remove it by that name", req.Name, rows[i].Name)
	}
	rows = slices.DeleteFunc(rows, func(row DriverStatus) bool { return row.Name != req.Name })
	for _, row := range rows {
		if len(row.Volumes)+len(row.Snapshots) > 0 {
			return removal, verdict.Refusef(volume.ErrConflict, "driver %q is needed by %s", req.Name, c.describeDependents(dependents[row.Driver]))
		}
	}

	// A crash between the two leaves the process on record, from which its driver is learnt again.
	for _, row := range rows {
		if row.Health == DriverUnused {
			continue
		}
		if err := c.n.drivers.forget(row.Driver); err != nil {
			return removal, err
		}
	}
	removal.Existed = len(rows) > 0
	if !removal.Existed {
		removal.Hint = suggest.Hint(req.Name, names, "")
	}
	if !processName.MatchString(req.Name) {
		return removal, nil
	}
	var err error
	removal.State, err = removeProcesses(c.n.cfg.Root, req.Name)
	return removal, err
})

// removeProcesses also takes records that cannot be read. It returns their state directory if that stays.
func removeProcesses(root, name string) (state string, _ error) {
	p := AddedProcess{Root: root, DriverProcess: DriverProcess{Name: name}}
	for _, p.Role = range []Role{"", RoleNode, RoleController} {
		if missing(p.file()) {
			continue
		}
		_ = os.Remove(p.Socket())
		if err := os.Remove(p.file()); err != nil {
			return "", err
		}
	}
	if err := os.Remove(p.StateDir()); errors.Is(err, fs.ErrExist) { // which is also "not empty"
		return p.StateDir(), nil
	} else if err == nil {
		_ = os.Remove(p.dir())
	}
	return "", nil
}

// forget drops a driver and its settings.
func (d *drivers) forget(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.memory()
	if _, known := m.Drivers[name]; !known {
		return nil
	}
	m.Drivers, m.Settings = maps.Clone(m.Drivers), maps.Clone(m.Settings)
	delete(m.Drivers, name)
	delete(m.Settings, name)
	if err := d.write(m); err != nil {
		return volume.Postpone(fmt.Errorf("cannot forget the driver: %w", err))
	}
	d.known.Store(&m)
	notify(d.changed)
	d.removes[name]()
	delete(d.removes, name)
	return nil
}
