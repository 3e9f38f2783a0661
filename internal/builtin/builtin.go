// Package builtin holds the checks and errors that the built-in plugins share.
package builtin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Host keeps what Init was given. The zero value is not initialised.
type Host struct {
	host atomic.Pointer[volume.VolumeHost]
}

// Init may run beside a step.
func (h *Host) Init(host volume.VolumeHost) error {
	host = host.WithDefaults()
	h.host.Store(&host)
	return nil
}

// Get returns what Init was given. Call it only once Begin has succeeded.
func (h *Host) Get() volume.VolumeHost { return *h.host.Load() }

// Begin makes the checks that every step of the named plugin starts with. They leave out
// most of the spec: it must be possible to undo a step that was refused.
func (h *Host) Begin(ctx context.Context, plugin string, spec *volume.Spec, paths ...string) (mount.Mounter, error) {
	if spec == nil || spec.Driver != plugin {
		return nil, verdict.Invalidf("the spec is nil, or not for %s", plugin)
	}
	for _, path := range paths {
		if !filepath.IsAbs(path) || path != filepath.Clean(path) || path == filepath.Dir(path) {
			return nil, verdict.Invalidf("the target or staging path %q must be a clean absolute path below the root", path)
		}
	}
	host := h.host.Load()
	if host == nil {
		return nil, volume.Postpone(errors.New(plugin + " is not initialised: call Init"))
	}
	return host.Mounter, volume.Postpone(ctx.Err())
}

// BeginOnHost is Begin for a plugin whose handles are paths of the host, which no mount may cover.
func (h *Host) BeginOnHost(ctx context.Context, plugin string, spec *volume.Spec, paths ...string) (mount.Mounter, error) {
	const sep = string(filepath.Separator)
	m, err := h.Begin(ctx, plugin, spec, paths...)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if strings.HasPrefix(filepath.Clean(spec.Handle)+sep, path+sep) {
			return nil, verdict.Invalidf("the target or staging path %q would cover the volume itself", path)
		}
	}
	return m, nil
}

// CheckMounted keeps a bare mount point from passing for the volume.
func CheckMounted(ctx context.Context, m mount.Mounter, path string, cause error) error {
	info, err := m.Inspect(ctx, path)
	if err == nil && !info.Mounted {
		err = fmt.Errorf("%w: the volume is not mounted at %q", cause, path)
	}
	return volume.Postpone(err)
}

// Stats measures the volume that is mounted at path.
func Stats(ctx context.Context, m mount.Mounter, path string) (volume.Stats, error) {
	if err := CheckMounted(ctx, m, path, volume.ErrNotFound); err != nil {
		return volume.Stats{}, err
	}
	usage, err := m.Usage(ctx, mount.UsageRequest{Path: path})
	return volume.Stats{Bytes: usage.Bytes, Inodes: usage.Inodes}, volume.Postpone(err)
}
