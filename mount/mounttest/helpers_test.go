package mounttest_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

// rig drives a machine by paths relative to its Dir.
type rig struct {
	*require.Assertions
	t *testing.T
	m mounttest.Machine
}

func newRig(t *testing.T, m mounttest.Machine, dirs ...string) rig {
	r := rig{require.New(t), t, m}
	for _, dir := range dirs {
		r.mkdir(dir)
	}
	return r
}

func each(t *testing.T, dirs string, f func(r rig)) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) { f(newRig(t, m, strings.Fields(dirs)...)) })
}

func (r rig) at(name string) string { return r.m.Dir() + filepath.FromSlash("/"+name) }

func (r rig) mkdir(name string) { r.NoError(os.MkdirAll(r.m.Resolve(r.at(name)), 0o750)) }

func (r rig) link(to, name string) { r.NoError(os.Symlink(to, r.m.Resolve(r.at(name)))) }

func (r rig) write(name, text string) error { return r.m.WriteFile(r.at(name), []byte(text)) }

func (r rig) read(name string) string {
	data, err := r.m.ReadFile(r.at(name))
	r.NoError(err)
	return string(data)
}

func (r rig) bind(source, target string, readOnly bool) error {
	return r.m.Bind(r.t.Context(), mount.BindRequest{Source: r.at(source), Target: r.at(target), ReadOnly: readOnly})
}

func (r rig) ensureBind(source, target string, readOnly bool) error {
	return mount.EnsureBind(r.t.Context(), r.m, mount.BindRequest{Source: r.at(source), Target: r.at(target), ReadOnly: readOnly})
}

func (r rig) tmpfs(target string, options ...string) error {
	return r.m.Mount(r.t.Context(), mount.MountRequest{Source: "scratch", Target: r.at(target), FSType: "tmpfs", Options: options})
}

func (r rig) unmount(target string) error {
	return r.m.Unmount(r.t.Context(), mount.UnmountRequest{Target: r.at(target)})
}

func (r rig) inspect(name string) mount.Info {
	info, err := r.m.Inspect(r.t.Context(), r.at(name))
	r.NoError(err)
	return info
}

func (r rig) list(name string) []mount.Entry {
	entries, err := r.m.List(r.t.Context(), r.at(name))
	r.NoError(err)
	return entries
}

func (r rig) mounts(name string) (names []string) {
	for _, e := range r.list(name) {
		names = append(names, filepath.ToSlash(e.Path[len(r.m.Dir())+1:]))
	}
	return names
}

func (r rig) need(err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		mounttest.Skip(r.t, err.Error())
	}
	r.NoError(err)
}

// noOpenTree is set in the environment of a process that is refused open_tree(2).
const noOpenTree = "MOUNTTEST_NO_OPEN_TREE"
