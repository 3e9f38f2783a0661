package mounttest_test

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestCallsAndOptions(t *testing.T) {
	fake := mounttest.New(t)
	r := newRig(t, fake, "a", "b")
	r.NoError(r.tmpfs("a", "size=1m,noexec", "mode=700"))
	r.NoError(fake.Bind(t.Context(), mount.BindRequest{Source: r.at("a"), Target: r.at("b"), ReadOnly: true, Flags: mount.NoDev}))
	r.NoError(r.write("a/f", "not recorded"))
	options, err := fake.Options(r.at("b"))
	r.NoError(err)
	r.Equal([]string{"ro", "nodev", "noexec", "size=1m", "mode=700"}, options)
	_, err = fake.Options(fake.Dir())
	r.ErrorIs(err, fs.ErrInvalid)

	fake.Fail(mounttest.Fault{Op: mounttest.OpUnmount})
	failure := r.unmount("b")
	r.ErrorIs(failure, syscall.EIO)
	r.Equal([]mounttest.Call{
		{Op: mounttest.OpMount, Path: r.at("a"), Source: "scratch", FSType: "tmpfs", Options: []string{"size=1m,noexec", "mode=700"}},
		{Op: mounttest.OpBind, Path: r.at("b"), Source: r.at("a"), ReadOnly: true, Flags: mount.NoDev},
		{Op: mounttest.OpUnmount, Path: r.at("b"), Err: failure},
	}, fake.Calls())
	r.Len(fake.Calls(mounttest.OpBind), 1)

	for range 10_001 {
		_, err := fake.BootID()
		r.NoError(err)
	}
	r.Len(fake.Calls(), 10_000)
	r.Equal(10_001, fake.Count(mounttest.OpBootID))
}

func TestTheFakeSaysWhatItDoesNotModel(t *testing.T) {
	for what, req := range map[string]mount.MountRequest{
		`type "overlay"`:        {Source: "overlay", FSType: "overlay", Options: []string{"lowerdir=/sesame"}},
		`type "fuse.bindfs"`:    {Source: "/sesame", FSType: "fuse.bindfs"},
		`type "proc"`:           {Source: "proc", FSType: "proc"},
		`option "subvol"`:       {Source: "/dev/sesame", FSType: "btrfs", Options: []string{"noatime,subvol=sesame"}},
		"source is a directory": {Source: t.TempDir(), FSType: "ext4"},
		"with one inside it":    {Source: "server:/export/sesame", FSType: "nfs"},
	} {
		fake := mounttest.New(t)
		r := newRig(t, fake, "a", "b")
		r.NoError(r.tmpfs("a"))
		for _, source := range []string{"server:/export", "server:/export", "server:/export2"} {
			r.NoError(fake.Mount(t.Context(), mount.MountRequest{Source: source, Target: r.at("a"), FSType: "nfs"}))
		}
		r.NoError(fake.Unmodelled())

		req.Target = r.at("b")
		r.NoError(fake.Mount(t.Context(), req))
		_, err := fake.ReadFile(r.at("b/f"))
		r.ErrorIs(err, fs.ErrNotExist)
		for _, err := range []error{err, fake.Unmodelled()} {
			r.ErrorIs(err, mounttest.ErrNotModelled)
			r.ErrorContains(err, what)
			r.ErrorContains(err, "mounttest.Kernel")
			r.NotContains(err.Error(), "sesame")
		}
	}
}
