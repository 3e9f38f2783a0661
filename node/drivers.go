package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
)

// Driver says where a CSI driver listens.
type Driver struct {
	// Name is asked of the driver if it is empty.
	Name string `json:"name,omitempty"`
	// Endpoint is "unix:///path", or an absolute path.
	Endpoint string `json:"endpoint"`
	// Controller is the endpoint of a controller service that has a socket of its own.
	Controller string `json:"controller,omitempty"`
}

func (d Driver) endpoints() []string {
	return slices.Compact([]string{d.Endpoint, cmp.Or(d.Controller, d.Endpoint)})
}

const (
	driversFile    = "drivers.json"
	driversVersion = 1
	maxDrivers     = 256
)

// memory is the content of driversFile. It never changes once it is shared.
type memory struct {
	Version  int                              `json:"version"`
	Drivers  map[string]Driver                `json:"drivers"`
	Settings map[string]volume.DriverSettings `json:"settings,omitempty"`
}

// drivers keeps the registry in step with what the root remembers.
type drivers struct {
	file    string
	plugins *registry.VolumePluginMgr
	options []csi.Option
	known   atomic.Pointer[memory]
	changed chan struct{} // has a value after each change of known

	mu      sync.Mutex // orders changes
	removes map[string]func()
}

func (d *drivers) memory() memory { return *cmp.Or(d.known.Load(), &memory{}) }

func (d *drivers) settings(name string) volume.DriverSettings { return d.memory().Settings[name] }

func (d *drivers) plugin(driver Driver, settings func(string) volume.DriverSettings) *csi.Plugin {
	opts := append(slices.Clone(d.options), csi.WithSettingsFrom(settings))
	if driver.Controller != "" {
		opts = append(opts, csi.WithController(driver.Controller))
	}
	return csi.New(driver.Name, driver.Endpoint, opts...)
}

// ping checks that the driver of that name answers at endpoint.
func (d *drivers) ping(ctx context.Context, name, endpoint string) error {
	p := d.plugin(Driver{Name: name, Endpoint: endpoint}, d.settings)
	return errors.Join(p.Ping(ctx), p.Close())
}

// check has a registry of its own judge a driver's name and endpoints.
func (d *drivers) check(driver Driver) error {
	_, err := registry.New().Register(d.plugin(driver, d.settings))
	return err
}

func (d *drivers) load() error {
	var m memory
	data, err := os.ReadFile(d.file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	sound := json.Unmarshal(data, &m) == nil && m.Version >= 1
	for name, driver := range m.Drivers {
		sound = sound && driver.Name == name && d.check(driver) == nil
	}
	switch {
	case m.Version > driversVersion:
		return verdict.Refusef(manager.ErrVersion, "%s has format %d; upgrade", d.file, m.Version)
	case !sound:
		return verdict.Refusef(manager.ErrDamaged, "%s is unreadable: delete it, and name the drivers again", d.file)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.apply(m)
}

// apply makes m the truth. It needs d.mu.
func (d *drivers) apply(m memory) error {
	old := d.memory()
	d.known.Store(&m)
	notify(d.changed)
	for name, driver := range m.Drivers {
		if old.Drivers[name] == driver {
			continue
		}
		p := d.plugin(driver, d.settings)
		remove, err := d.plugins.Register(p)
		if err != nil {
			return err
		}
		if earlier := d.removes[name]; earlier != nil {
			earlier()
		} else if d.removes == nil {
			d.removes = map[string]func(){}
		}
		d.removes[name] = func() { remove(); _ = p.Close() }
	}
	return nil
}

// identify checks the given drivers and fills in their names. One that is down keeps the name remembered for its endpoint.
func (d *drivers) identify(ctx context.Context, given []Driver) (named []Driver, _ error) {
	if len(given) > maxDrivers {
		return nil, verdict.Invalidf("the limit is %d drivers", maxDrivers)
	}
	var errs []error
	for _, driver := range given {
		if driver.Name == "" {
			p, err := csi.Dial(ctx, driver.Endpoint, d.options...)
			if err == nil {
				driver.Name, _ = p.GetPluginName(), p.Close()
			}
			for _, known := range d.memory().Drivers {
				if driver.Name == "" && known.Endpoint == driver.Endpoint {
					driver.Name = known.Name
				}
			}
			if driver.Name == "" {
				errs = append(errs, err)
				continue
			}
		}
		if err := d.check(driver); err != nil {
			return nil, verdict.Invalidf("%v", err)
		}
		if p, _ := d.plugins.FindPluginByName(driver.Name); p != nil && reflect.TypeOf(p) != reflect.TypeFor[*csi.Plugin]() {
			return nil, verdict.Invalidf("%q is a plugin of this process, and cannot name a driver", driver.Name)
		}
		if i := slices.IndexFunc(named, func(other Driver) bool { return other.Name == driver.Name }); i < 0 {
			named = append(named, driver)
		} else if named[i] != driver {
			return nil, verdict.Invalidf("driver %q is given twice: give one endpoint, and any second one as its controller", driver.Name)
		}
	}
	return named, errors.Join(errs...)
}

// learn remembers drivers and settings, before any call that a later teardown will have to follow.
func (d *drivers) learn(ctx context.Context, given []Driver, settings map[string]volume.DriverSettings) ([]Driver, error) {
	named, err := d.identify(ctx, given)
	if err != nil {
		return nil, err
	}
	for i, driver := range named {
		known, ok := d.memory().Drivers[driver.Name]
		if ok && driver.Endpoint == known.Endpoint {
			named[i].Controller = cmp.Or(driver.Controller, known.Controller)
		}
		if !ok || named[i] == known {
			continue
		}
		for _, endpoint := range driver.endpoints() { // a slip must not cut the holders off from their driver
			if err := d.ping(ctx, driver.Name, endpoint); err != nil {
				return nil, volume.Postpone(fmt.Errorf("%w; driver %q stays at %s", err, known.Name, strings.Join(known.endpoints(), " and ")))
			}
		}
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.memory()
	m := memory{Version: driversVersion, Drivers: map[string]Driver{}, Settings: map[string]volume.DriverSettings{}}
	maps.Copy(m.Drivers, old.Drivers)
	maps.Copy(m.Settings, old.Settings)
	maps.Copy(m.Settings, settings)
	for _, driver := range named {
		m.Drivers[driver.Name] = driver
	}
	if maps.Equal(m.Drivers, old.Drivers) && maps.EqualFunc(m.Settings, old.Settings, sameSettings) {
		return named, nil
	}
	err = d.write(m)
	// Nothing new starts on a read-only root, so no later teardown will miss these drivers.
	if err != nil && !errors.Is(err, syscall.EROFS) {
		return nil, volume.Postpone(fmt.Errorf("cannot remember the drivers: %w", err))
	}
	return named, d.apply(m)
}

func (d *drivers) write(m memory) error {
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(d.file, append(data, '\n'))
}

func sameSettings(a, b volume.DriverSettings) bool { return reflect.DeepEqual(a, b) }
