package node

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/csi/prober"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/volume"
)

// followDrivers has the manager check a driver's volumes when it comes back, wherever its sockets are.
func (n *Node) followDrivers(ctx context.Context) error {
	return prober.Follow(ctx, prober.FollowConfig{
		Endpoints: func() (all []string) {
			for _, driver := range n.drivers.memory().Drivers {
				all = append(all, driver.endpoints()...)
			}
			return all
		},
		Changed: n.drivers.changed,
		Back: func(name string) {
			n.log().Info("driver is back", slog.String("driver", name))
			n.plugins.Announce(name)
		},
		Options: n.cfg.DriverOptions,
	})
}

// discovery remembers the drivers that turn up in the watched folder, so that they are also found when no agent runs.
type discovery struct {
	n       *Node
	settled chan struct{} // wakes standBy

	mu      sync.Mutex
	sockets []*foundSocket // in the order of their arrival
	casts   map[string]*cast
}

// foundSocket is a socket in the folder that has told its driver's name.
type foundSocket struct{ driver, path string }

// cast is what is known of one driver's roles, beyond what the root remembers.
type cast struct {
	mu sync.Mutex // orders the choices for that driver
	// standIn has the node calls of displaced, until that is back.
	displaced, standIn string
}

// watch runs until ctx ends. It calls synced when the sockets that were there already have been tried.
func (d *discovery) watch(ctx context.Context, dir string, synced func()) error {
	ctx, cancel := context.WithCancel(ctx)
	var standing sync.WaitGroup
	defer standing.Wait()
	defer cancel()
	standing.Go(func() { d.standBy(ctx) })
	return prober.New(prober.Config{Dir: dir, Slog: d.n.log(), Handshake: d.handshake}).ProbeAndSync(ctx, nil, synced)
}

// handshake registers nothing with the prober, as a driver is remembered after its socket has gone.
func (d *discovery) handshake(ctx context.Context, path string, _ func(volume.VolumePlugin) error) error {
	name, _, err := d.ask(ctx, path)
	if err != nil {
		return err
	}
	c := d.castOf(name)
	c.mu.Lock() // until it has a role, it would pass for a spare
	forget := d.add(&foundSocket{name, path})
	err = d.settleLocked(ctx, name, c)
	c.mu.Unlock()
	if err != nil {
		forget()
		return err
	}
	context.AfterFunc(ctx, forget)
	d.n.log().Info("driver found", slog.String("driver", name), slog.String("socket", path))
	for _, f := range d.checkSpares(ctx, name) {
		d.n.log().Warn(f.Message + ": " + f.Remedy)
	}
	return nil
}

func (d *discovery) ask(ctx context.Context, endpoint string) (name string, _ csi.Services, _ error) {
	p, err := csi.Dial(ctx, endpoint, d.n.cfg.DriverOptions...)
	if err != nil {
		return "", csi.Services{}, err
	}
	defer func() { _ = p.Close() }()
	services, err := p.Services(ctx)
	if err == nil && services == (csi.Services{}) {
		err = fmt.Errorf("%w: %q serves neither a node nor a controller", volume.ErrInvalid, endpoint)
	}
	return p.GetPluginName(), services, err
}

func (d *discovery) add(s *foundSocket) (forget func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sockets = append(d.sockets, s)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sockets = slices.DeleteFunc(d.sockets, func(other *foundSocket) bool { return other == s })
	}
}

func (d *discovery) castOf(name string) *cast {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.casts[name] == nil {
		d.casts[name] = &cast{}
	}
	return d.casts[name]
}

// of returns a driver's sockets in the folder.
func (d *discovery) of(name string) (paths []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sockets {
		if s.driver == name {
			paths = append(paths, s.path)
		}
	}
	return paths
}

// settle gives a driver's roles to the sockets that answer now.
func (d *discovery) settle(ctx context.Context, name string) error {
	c := d.castOf(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	return d.settleLocked(ctx, name, c)
}

func (d *discovery) settleLocked(ctx context.Context, name string, c *cast) error {
	defer notify(d.settled)
	paths := d.of(name)
	known := d.n.drivers.memory().Drivers[name]
	up := d.answering(ctx, name, append(known.endpoints(), paths...), paths)
	preferred := known
	if known.Endpoint == c.standIn && up.at(c.displaced).Node {
		preferred.Endpoint = up.at(c.displaced).endpoint
	}
	next := up.assign(preferred)
	next.Name = name
	if next.Endpoint == "" || next == known {
		return ctx.Err()
	}
	if _, err := d.n.drivers.learn(ctx, []Driver{next}, nil); err != nil {
		return err
	}
	switch {
	case next.Endpoint == known.Endpoint:
	case up.at(known.Endpoint).Node:
		c.displaced, c.standIn = "", ""
	default:
		c.displaced, c.standIn = known.Endpoint, next.Endpoint
	}
	d.n.log().Info("driver registered", slog.String("driver", name), slog.Any("sockets", next.endpoints()))
	return d.n.refresh()
}

// answering asks each socket once, under the first of its names.
func (d *discovery) answering(ctx context.Context, name string, endpoints, inFolder []string) (up candidates) {
	for i, endpoint := range endpoints {
		if endpoint == "" || slices.ContainsFunc(endpoints[:i], sameSocket(endpoint)) {
			continue
		}
		if answered, services, err := d.ask(ctx, endpoint); err == nil && answered == name {
			up = append(up, candidate{endpoint, services, slices.ContainsFunc(inFolder, sameSocket(endpoint))})
		}
	}
	return up
}

// sameSocket returns a test for any spelling of an endpoint, and for any symlink to it.
func sameSocket(endpoint string) func(string) bool {
	path, err := socket.Path(endpoint)
	return func(other string) bool {
		otherPath, otherErr := socket.Path(other)
		if err != nil || otherErr != nil {
			return false
		}
		a, _ := os.Stat(path) // one that is missing is the same as no other
		b, _ := os.Stat(otherPath)
		return path == otherPath || os.SameFile(a, b)
	}
}

// spares returns a driver's sockets in the folder that have no role.
func (d *discovery) spares(driver Driver) []string {
	paths := d.of(driver.Name)
	return slices.DeleteFunc(paths, func(path string) bool { return slices.ContainsFunc(driver.endpoints(), sameSocket(path)) })
}

const (
	// standByTick is the time between two looks at a driver that has a spare socket. No event tells of a process that is killed.
	standByTick = time.Second
	// standByTicks is for how many of them it may be away. A restart is usually quicker, and an upgrade leaves for good.
	standByTicks = 5
)

// standBy lets a spare socket take over from one that stays away. It sleeps while there is no spare.
func (d *discovery) standBy(ctx context.Context) {
	away := map[string]int{}
	var tick <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.settled:
			if tick == nil {
				tick = time.After(standByTick)
			}
			continue
		case <-tick:
			tick = nil
		}
		for name, driver := range d.n.drivers.memory().Drivers {
			if len(d.spares(driver)) == 0 {
				delete(away, name)
				continue
			}
			tick = time.After(standByTick)
			away[name]++
			if listens(ctx, driver) {
				delete(away, name)
			} else if away[name] >= standByTicks {
				delete(away, name)
				_ = d.settle(ctx, name) // it is tried again
			}
		}
	}
}

func listens(ctx context.Context, driver Driver) bool {
	for _, endpoint := range driver.endpoints() {
		path, _ := socket.Path(endpoint) // what is remembered has been checked
		conn, err := socket.Dial(ctx, path)
		if err != nil {
			return false
		}
		_ = conn.Close()
	}
	return true
}

// checkSpares finds the sockets of a driver that answer, and are not used.
func (d *discovery) checkSpares(ctx context.Context, name string) []Finding {
	c := d.castOf(name)
	c.mu.Lock()
	driver := d.n.drivers.memory().Drivers[name]
	driver.Name = name
	spares := d.spares(driver)
	c.mu.Unlock()
	var unused []string
	for _, spare := range d.answering(ctx, name, spares, nil) {
		unused = append(unused, spare.endpoint)
	}
	switch {
	case len(unused) == 0:
		return nil
	case driver.Endpoint == "":
		return []Finding{{"socket", LevelWarning, fmt.Sprintf("%s has only a controller, at %s", name, unused[0]), "start its node process, with its socket in the same folder"}}
	}
	give := (&call{n: d.n}).commandLine(fmt.Sprintf("--csi %[1]s=NODE_SOCKET --csi-controller %[1]s=CONTROLLER_SOCKET status", shell(name)))
	return []Finding{{"socket", LevelWarning,
		fmt.Sprintf("%s stays at %s, and also answers at %s, whose services do not tell its role", name, strings.Join(driver.endpoints(), " and "), strings.Join(unused, " and ")),
		"stop one, or give the roles: " + give + ", or run each process by volkit drivers add NAME --role node|controller"}}
}

func (d *discovery) check(ctx context.Context) (found []Finding) {
	d.mu.Lock()
	names := slices.Sorted(maps.Keys(d.casts))
	d.mu.Unlock()
	for _, name := range names {
		found = append(found, d.checkSpares(ctx, name)...)
	}
	return found
}

// notify wakes the reader of a channel that has room for one value.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
