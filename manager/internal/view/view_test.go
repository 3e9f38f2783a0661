package view_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/view"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func TestChoose(t *testing.T) {
	readOnly := record.Access{ReadOnly: true}
	writable := kernel.Resolved{Info: mount.Info{Kind: mount.Directory, Mounted: true}}
	obedient := kernel.Resolved{Info: mount.Info{Kind: mount.Directory, Mounted: true, ReadOnly: true}}
	for name, c := range map[string]struct {
		access  record.Access
		target  kernel.Resolved
		hadView bool
		want    view.Method
	}{
		"a writer":                {target: writable, want: view.AsPublished},
		"read-only obeyed":        {access: readOnly, target: obedient, want: view.AsPublished},
		"read-only ignored":       {access: readOnly, target: writable, want: view.InPlace},
		"a link to a shared path": {access: readOnly, target: kernel.Resolved{Info: writable.Info, Linked: true}, want: view.Bound},
		"a path to keep":          {access: readOnly, target: obedient, hadView: true, want: view.Bound},
		"a sub-path":              {access: record.Access{SubPath: "a"}, target: writable, want: view.Bound},
	} {
		method, err := view.Choose(c.access, c.target, c.hadView)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, method, name)
	}
	_, err := view.Choose(readOnly, kernel.Resolved{Info: mount.Info{Kind: mount.BlockDevice}}, false)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestAViewShowsOnlyItsPartAndGoesWithoutATrace(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
		target := filepath.Join(machine.Dir(), "target")
		require.NoError(t, os.MkdirAll(filepath.Join(target, "logs"), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(target, "logs", "today"), []byte("quiet"), 0o600))
		req := view.Request{
			Access: record.Access{ReadOnly: true, SubPath: "logs"}, Target: kernel.Resolved{Path: target}, Path: filepath.Join(machine.Dir(), "view"),
		}
		_, err := view.Bind(t.Context(), machine, req)
		require.NoError(t, err)
		data, err := machine.ReadFile(filepath.Join(req.Path, "today"))
		require.NoError(t, err)
		assert.Equal(t, "quiet", string(data))
		assert.ErrorIs(t, machine.WriteFile(filepath.Join(req.Path, "new"), nil), syscall.EROFS)
		require.NoError(t, view.Remove(t.Context(), machine, req.Path))
		assert.NoDirExists(t, req.Path)

		require.NoError(t, os.Symlink("/etc", filepath.Join(target, "out")))
		req.Access.SubPath = "out"
		_, err = view.Bind(t.Context(), machine, req)
		assert.ErrorIs(t, err, volume.ErrInvalid)
	})
}
