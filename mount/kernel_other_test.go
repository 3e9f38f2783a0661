//go:build !linux

package mount_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/mount"
)

func TestEverythingIsUnsupportedOffLinux(t *testing.T) {
	m, ctx := mount.New(mount.Config{}), t.Context()
	_, inspectErr := m.Inspect(ctx, "/a")
	_, listErr := m.List(ctx, "/a")
	_, bootErr := m.BootID()
	_, usageErr := m.Usage(ctx, mount.UsageRequest{})
	for _, err := range []error{
		usageErr, m.SetGroup(ctx, mount.GroupRequest{}),
		inspectErr, listErr, bootErr, m.Bind(ctx, mount.BindRequest{}), m.Mount(ctx, mount.MountRequest{}),
		m.Unmount(ctx, mount.UnmountRequest{}), m.SetReadOnly(ctx, "/a"), m.Probe(ctx, "/a"), m.Remove(ctx, "/a"), m.RemoveAll(ctx, "/a"),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
}
