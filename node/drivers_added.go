package node

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// AddResult is the outcome of AddDriver.
type AddResult struct {
	// Changed says that the record is new, or differs from the one that it replaces.
	Changed bool `json:"changed"`
}

// AddDriver records a driver's process, or replaces the record of that name and role. It starts nothing.
// Once the process answers at its endpoint, the root knows the driver, and has a class of the process's name.
func (c *Client) AddDriver(ctx context.Context, process DriverProcess) (AddResult, error) {
	return addDriver.send(ctx, c, process)
}

var addDriver = define("drivers/add", owns, func(c *call, _ context.Context, process DriverProcess) (AddResult, error) {
	p := AddedProcess{DriverProcess: process, Root: c.n.cfg.Root}
	if err := p.validate(); err != nil {
		return AddResult{}, err
	}
	if p.Name == "image" {
		return AddResult{}, verdict.Refusef(volume.ErrConflict, `"image" is the built-in class: choose another name`)
	}
	c.n.processesMu.Lock()
	defer c.n.processesMu.Unlock()
	all, _ := readProcesses(p.Root) // this may be what mends one
	if len(all) >= maxDrivers {
		return AddResult{}, verdict.Invalidf("the limit is %d drivers", maxDrivers)
	}
	for _, other := range all {
		switch {
		case other.Name != p.Name:
		case other.Role == p.Role && reflect.DeepEqual(other.DriverProcess, process):
			return AddResult{}, nil
		case other.Role == p.Role:
			p.Driver = other.Driver // its volumes know it by that name
		case other.Role == "" || p.Role == "":
			return AddResult{}, verdict.Refusef(volume.ErrConflict, "driver %q was added with the role %v: give that again, or remove it first", p.Name, other.Role)
		}
	}
	return AddResult{Changed: true}, volume.Postpone(p.save())
})

// greetTimeout bounds what a process that hangs adds to a command.
const greetTimeout = 2 * time.Second

// meetProcesses brings the added processes into a call. It asks each that has come up for the first time for its
// driver's name. Only a node that owns the root remembers that, and the endpoints.
func (c *call) meetProcesses(ctx context.Context) {
	n := c.n
	c.processes, _ = readProcesses(n.cfg.Root) // the list of drivers reports it
	if len(c.processes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	var greetings sync.WaitGroup
	for i := range c.processes {
		greetings.Go(func() { c.greet(ctx, &c.processes[i]) })
	}
	greetings.Wait()
	for _, driver := range c.pairProcesses(ctx) {
		if n.manager == nil {
			c.unremembered = append(c.unremembered, driver)
		} else {
			_, _ = n.drivers.learn(ctx, []Driver{driver}, nil) // until both halves answer, it stays as it was
		}
	}
}

func (c *call) greet(ctx context.Context, p *AddedProcess) {
	if p.Driver != "" || missing(p.Socket()) {
		return
	}
	named, _ := c.n.drivers.identify(ctx, []Driver{{Endpoint: p.Endpoint()}})
	if len(named) == 0 {
		return
	}
	p.Driver = named[0].Name
	c.n.processesMu.Lock()
	defer c.n.processesMu.Unlock()
	now, err := readProcess(*p)
	if err == nil && c.n.manager != nil {
		now.Driver = p.Driver
		_ = now.save() // or the next call asks again
	}
}

// runLine is the command that starts a process.
func (c *call) runLine(p AddedProcess) string {
	line := c.commandLine("drivers run", p.Name)
	if p.Role != "" {
		line += " --role " + string(p.Role)
	}
	return line
}

// runLinesIfUnanswered returns the commands that start the processes of a name, unless one of them has answered.
func (c *call) runLinesIfUnanswered(name string) (lines []string) {
	for _, p := range c.processes {
		switch {
		case p.Name != name:
		case p.Driver != "":
			return nil
		default:
			lines = append(lines, c.runLine(p))
		}
	}
	return lines
}

// checkProcesses reports those that have never answered, and so are not among the drivers.
func (c checkup) checkProcesses() (found []Finding) {
	for _, p := range c.processes {
		if p.Driver == "" {
			found = append(found, Finding{"socket", LevelWarning, fmt.Sprintf("driver %q has not answered yet", p.Name), "start it with " + c.runLine(p)})
		}
	}
	return found
}

// pairProcesses returns the drivers that the processes make, where the root remembers something else.
// A second process for one role takes nothing over, nor does any from an endpoint that still answers.
func (c *call) pairProcesses(ctx context.Context) (changed []Driver) {
	byDriver := map[string][]AddedProcess{}
	for _, p := range c.processes {
		if p.Driver != "" {
			byDriver[p.Driver] = append(byDriver[p.Driver], p)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byDriver)) {
		known, remembered := c.n.drivers.memory().Drivers[name]
		driver := pair(byDriver[name], known)
		isOurs := slices.ContainsFunc(byDriver[name], func(p AddedProcess) bool { return p.Endpoint() == known.Endpoint })
		if driver != known && (!remembered || isOurs || c.n.drivers.ping(ctx, name, known.Endpoint) != nil) {
			changed = append(changed, driver)
		}
	}
	return changed
}

// pair chooses among the processes of one driver. Those in use come first, and then the order of names.
func pair(processes []AddedProcess, known Driver) Driver {
	driver := Driver{Name: processes[0].Driver}
	for _, p := range processes {
		half := &driver.Endpoint
		if p.Role == RoleController {
			half = &driver.Controller
		}
		if *half == "" || slices.Contains(known.endpoints(), p.Endpoint()) {
			*half = p.Endpoint()
		}
	}
	switch {
	case driver.Endpoint == "":
		return Driver{Name: driver.Name, Endpoint: driver.Controller}
	case driver.Controller == "" && driver.Endpoint == known.Endpoint:
		driver.Controller = known.Controller // it may have been given by hand
	}
	return driver
}

// withProcessClasses adds a class for each added process, whatever the files define. None of them is the default.
func (c *call) withProcessClasses(all capability.Classes) capability.Classes {
	if len(c.processes) > 0 && len(all.Storage) == 1 && all.Storage[0].Annotations[defaultAnnotation] == "" { // a sole class is the default, and must stay so
		all.Storage[0].Annotations = maps.Collect(maps.All(all.Storage[0].Annotations))
		all.Storage[0].Annotations[defaultAnnotation] = "true"
	}
	for _, p := range c.processes {
		if p.Driver != "" {
			all = withImpliedClass(all, p.Name, p.Driver, false)
		}
	}
	return all
}

const defaultAnnotation = "storageclass.kubernetes.io/is-default-class"

// withImpliedClass adds a storage class, unless its name is taken, and snapshot classes if its driver has none.
func withImpliedClass(all capability.Classes, name, driver string, isDefault bool) capability.Classes {
	class := capability.StorageClass{Name: name, Provisioner: driver, AllowVolumeExpansion: true}
	class.Annotations = map[string]string{defaultAnnotation: strconv.FormatBool(isDefault)}
	all.Storage = beneath(all.Storage, []capability.StorageClass{class}, func(c capability.StorageClass) string { return c.Name })
	for _, classes := range []*[]capability.SnapshotClass{&all.Snapshots, &all.GroupSnapshots} {
		if !slices.ContainsFunc(*classes, func(c capability.SnapshotClass) bool { return c.Driver == driver || c.Name == name }) {
			*classes = append(*classes, capability.SnapshotClass{Name: name, Driver: driver})
		}
	}
	return all
}
