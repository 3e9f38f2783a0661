package manager

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/volume"
)

// driverHealth has the last Ping's error for each plugin that has not answered since.
// It lets Status name a driver that is down, although intact volumes never call it.
type driverHealth struct {
	mu   sync.Mutex
	down map[string]error
}

func (d *driverHealth) set(plugin string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		delete(d.down, plugin)
	} else {
		d.down[plugin] = err
	}
}

func (d *driverHealth) get(plugin string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.down[plugin]
}

// ping asks a plugin whether the process that it depends on is there, and notes the answer.
func (e *env) ping(ctx context.Context, name string) {
	plugin, _ := e.plugins.FindPluginByName(name)
	pinger, ok := plugin.(volume.Pinger)
	if !ok {
		return
	}
	_, err := ask(ctx, e, Step{Name: "ping", Driver: name}, e.cfg.ProbeTimeout, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, pinger.Ping(ctx)
	})
	if err == nil || ctx.Err() != nil {
		e.drivers.set(name, nil)
		return
	}
	e.drivers.set(name, fmt.Errorf("driver %q is not ready: %w", name, err))
}

// driverProblem says why a plugin's next call would fail, if that is known.
func (e *env) driverProblem(name string) error {
	_, err := e.plugins.FindPluginByName(name)
	return cmp.Or(err, e.drivers.get(name))
}

// nodeInfo is the zero value for a plugin to which all nodes are alike.
func (e *env) nodeInfo(ctx context.Context, name string) (volume.NodeInfo, error) {
	plugin, err := e.plugins.FindPluginByName(name)
	reporter, ok := plugin.(volume.NodeReporter)
	if !ok {
		return volume.NodeInfo{}, err
	}
	info, err := ask(ctx, e, Step{Name: "node-info", Driver: name}, e.cfg.StepTimeout, reporter.NodeInfo)
	return info, verdict.NoEffect(err)
}

// settings is the zero value for a plugin that has none.
func (e *env) settings(name string) (settings volume.DriverSettings, err error) {
	defer plugincall.Recover(e.log, &err)
	plugin, _ := e.plugins.FindPluginByName(name)
	if reporter, ok := plugin.(volume.SettingsReporter); ok {
		settings = reporter.Settings()
	}
	if e.cfg.CreateMetadata {
		settings.CreateMetadata = true
	}
	return settings, nil
}
