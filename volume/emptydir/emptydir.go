// Package emptydir gives a holder scratch space that starts empty and is deleted with it.
//
// On disk, the target itself is the directory: nothing is mounted and no privilege is needed,
// unless the holder asks for read-only. In memory it is a tmpfs, nosuid and nodev, whose size
// the kernel enforces. Either has mode 0777, so that a workload can write as any user.
//
// [Spec] builds a spec. By hand, it needs only the driver, [Name], and takes two attributes:
//
//	medium     "Memory", or empty for disk
//	sizeLimit  bytes, such as "1048576" or "64Mi"; in memory only
//
// TearDown follows no symlink and never deletes through a mount. While something else is mounted
// on or inside the volume, it fails with [mount.ErrMounted] and names that mount.
package emptydir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/volkit/volkit/internal/builtin"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// label is the source of the plugin's tmpfs mounts, by which it knows them again.
const label = "volkit-emptydir"

// Plugin is the emptydir plugin. It keeps no state and needs no directory of its own.
type Plugin struct {
	host builtin.Host
}

var _ interface {
	volume.Describer
	volume.StatsReporter
} = (*Plugin)(nil)

// New returns the plugin, ready for Init.
func New() *Plugin { return &Plugin{} }

// Init implements volume.VolumePlugin.
func (p *Plugin) Init(host volume.VolumeHost) error { return p.host.Init(host) }

// GetPluginName returns Name.
func (*Plugin) GetPluginName() string { return Name }

// CanSupport reports whether the spec's driver is Name.
func (*Plugin) CanSupport(spec *volume.Spec) bool { return spec != nil && spec.Driver == Name }

// Describe implements volume.Describer.
func (*Plugin) Describe(spec *volume.Spec) (volume.Traits, error) {
	opts, err := parse(spec)
	if err != nil {
		return volume.Traits{}, err
	}
	return volume.Traits{Ephemeral: true, Unmounted: !opts.Memory}, nil
}

// SetUp creates the volume. Repeating it keeps the contents.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	opts, err := parse(req.Spec)
	if err != nil {
		return err
	}
	target := req.TargetPath
	m, info, err := p.inspect(ctx, req.Spec, target)
	switch {
	case err != nil:
		return err
	case info.Kind != mount.Missing && info.Kind != mount.Directory:
		return verdict.Refusef(volume.ErrConflict, "the target %q is a %v", target, info.Kind)
	case info.Mounted:
		entries, err := m.List(ctx, target)
		if err == nil {
			err = checkOwn(ctx, m, target, entries, opts.Memory)
		}
		if err != nil {
			return volume.Postpone(err)
		}
		if req.IsReadOnly() && !info.ReadOnly {
			return m.SetReadOnly(ctx, target)
		}
		return nil
	case info.Kind == mount.Missing:
		if err := os.Mkdir(target, 0o750); err != nil {
			return volume.Postpone(err)
		}
	}
	if opts.Memory {
		return m.Mount(ctx, tmpfs(target, opts.Size, req.IsReadOnly()))
	}
	if err := openToAll(target); err != nil || !req.IsReadOnly() {
		return err
	}
	return m.Bind(ctx, mount.BindRequest{Source: target, Target: target, ReadOnly: true})
}

func tmpfs(target string, size int64, readOnly bool) mount.MountRequest {
	options := []string{"nosuid", "nodev", "mode=0777"}
	if size > 0 {
		options = append(options, "size="+strconv.FormatInt(size, 10))
	}
	if readOnly {
		options = append(options, "ro")
	}
	return mount.MountRequest{Source: label, Target: target, FSType: "tmpfs", Options: options, Added: len(options)}
}

// openToAll keeps the setgid bit that an ownership change may have left.
func openToAll(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil || info.Mode().Perm() == 0o777 {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o777)
}

// TearDown deletes the volume and all that is in it.
func (p *Plugin) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	target := req.TargetPath
	m, info, err := p.inspect(ctx, req.Spec, target)
	if err != nil {
		return err
	}
	for first := true; info.Mounted; first = false {
		if err := checkUnmountable(ctx, m, target, req.Spec.Attributes[mediumKey] == inMemory); err != nil {
			return &volume.Error{Err: err, NoEffect: first}
		}
		if err := m.Unmount(ctx, mount.UnmountRequest{Target: target}); err != nil {
			return err
		}
		if info, err = m.Inspect(ctx, target); err != nil {
			return err
		}
	}
	if info.Kind != mount.Directory {
		return m.Remove(ctx, target) // not the plugin's work, so it goes only if it holds no data
	}
	return m.RemoveAll(ctx, target)
}

// Stats says how full the volume is. On disk that takes a look at every
// file, and Total and Available are those of the filesystem around it.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	opts, err := parse(req.Spec)
	if err != nil {
		return volume.Stats{}, err
	}
	m, info, err := p.inspect(ctx, req.Spec, req.Path)
	if err != nil {
		return volume.Stats{}, err
	}
	if info.Kind != mount.Directory || opts.Memory && !info.Mounted {
		return volume.Stats{}, verdict.Refusef(volume.ErrNotFound, "the volume is not set up at %q", req.Path)
	}
	usage, err := m.Usage(ctx, mount.UsageRequest{Path: req.Path, Walk: !opts.Memory})
	return volume.Stats{Bytes: usage.Bytes, Inodes: usage.Inodes}, volume.Postpone(err)
}

// inspect begins a step, and says what is at the target.
func (p *Plugin) inspect(ctx context.Context, spec *volume.Spec, target string) (mount.Mounter, mount.Info, error) {
	m, err := p.host.Begin(ctx, Name, spec, target)
	if err != nil {
		return nil, mount.Info{}, err
	}
	info, err := m.Inspect(ctx, target)
	return m, info, volume.Postpone(err)
}

// checkUnmountable guards other mounts: Unmount takes along those inside, and a tmpfs dies with its mount.
func checkUnmountable(ctx context.Context, m mount.Mounter, target string, memory bool) error {
	entries, err := m.List(ctx, target)
	if err == nil {
		err = checkOwn(ctx, m, target, entries, memory)
	}
	if err != nil {
		return err
	}
	path := top(entries)
	for _, e := range entries {
		if e.Path == path {
			continue
		}
		// One that the top layer hides is not taken along.
		if info, err := m.Inspect(ctx, e.Path); err != nil || info.Mounted {
			return errors.Join(inTheWay(e.Path), err)
		}
	}
	return nil
}

// checkOwn reports whether the layers on the target, which is a mount point, are what SetUp
// makes: its tmpfs, or a read-only bind from the filesystem that the target lies on.
func checkOwn(ctx context.Context, m mount.Mounter, target string, entries []mount.Entry, memory bool) error {
	if len(entries) == 0 {
		return inTheWay(target)
	}
	path, want := top(entries), mount.Entry{FSType: "tmpfs", Source: label}
	if !memory {
		const sep = string(filepath.Separator)
		all, err := m.List(ctx, filepath.VolumeName(path)+sep)
		if err != nil {
			return err
		}
		want = mount.Entry{}
		for _, e := range all {
			if strings.HasPrefix(path, strings.TrimSuffix(e.Path, sep)+sep) && len(e.Path) >= len(want.Path) {
				want = e
			}
		}
	}
	for _, e := range entries {
		own := e.FSType == want.FSType && e.Source == want.Source && (memory || slices.Contains(e.Options, "ro"))
		if e.Path == path && !own {
			return inTheWay(target)
		}
	}
	return nil
}

// top returns the target as the mount table spells it, without symlinks.
func top(entries []mount.Entry) string {
	return slices.MinFunc(entries, func(a, b mount.Entry) int { return len(a.Path) - len(b.Path) }).Path
}

func inTheWay(path string) error {
	return &fs.PathError{Op: "emptydir", Path: path, Err: fmt.Errorf("%w: unmount it first", mount.ErrMounted)}
}
