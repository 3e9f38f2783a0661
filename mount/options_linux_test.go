package mount_test

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
)

func TestSplitOptions(t *testing.T) {
	assert.Equal(t,
		[]string{"ro", "noatime", "nodev", `context="a:c1,c2"`, "x=a b"},
		mount.SplitOptions([]string{"ro", "", "noatime, nodev,", `context="a:c1,c2",x=a b`}))
}

func TestARejectedOptionIsPlacedWithTheKernelsReason(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	for want, options := range map[string][]string{
		`: tmpfs: Unknown parameter 'sise': .* mountOptions\[1\]`:          {"noatime,x-mine", "sise=1m"},
		`: tmpfs: Bad value for 'size': .* part 3 of mountOptions\[0\]`:    {"nodev,mode=700,size=open-sesame"},
		`: tmpfs: Unknown parameter '\[redacted\]': .* mountOptions\[0\]:`: {"open-sesame", "size=1m"},
	} {
		err := r.Mount(r.ctx, mount.MountRequest{Target: r.dir("v"), FSType: "tmpfs", Options: options})
		require.ErrorIs(t, err, fs.ErrInvalid)
		assert.Regexp(t, want, err.Error())
		assert.NotContains(t, err.Error(), "sesame")
	}
}

func TestAnOptionThatOnlyTheDiskRejectsIsNarrowedDown(t *testing.T) {
	r := newRig(t, mount.New(mount.Config{}))
	err := r.Mount(r.ctx, mount.MountRequest{Source: r.formatted("xfs"), Target: r.dir("v"), FSType: "xfs", Options: []string{"noatime", "norecovery"}})
	require.ErrorContains(t, err, "it is mountOptions[1]")
	assert.NotContains(t, errors.Unwrap(err).Error(), "\n") // the path has one of its own
}
