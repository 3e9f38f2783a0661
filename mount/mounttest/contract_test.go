package mounttest_test

import (
	"context"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/volkit/volkit/mount"
)

func TestMountsStack(t *testing.T) {
	each(t, "a b v1 v10", func(r rig) {
		for _, dir := range []string{"a", "b", "v1"} {
			r.NoError(r.write(dir+"/f", dir))
		}
		bare := r.inspect("v1")
		r.NoError(r.bind("a", "v1", false))
		r.NoError(r.bind("b", "v1", false))
		r.NoError(r.bind("a", "v10", false))
		r.Equal([]string{"v1", "v1"}, r.mounts("v1"))
		for _, dir := range []string{"b", "a"} {
			info := r.inspect("v1")
			r.True(info.Mounted)
			r.NotEqual(bare.MountID, info.MountID)
			r.Equal(r.inspect(dir).FileID, info.FileID)
			r.Equal(info.MountID, r.inspect("v1/f").MountID)
			r.Equal(dir, r.read("v1/f"))
			r.NoError(r.unmount("v1"))
		}
		r.Equal(bare, r.inspect("v1"))
		r.NoError(r.unmount("v1"))
		r.NoError(r.unmount("missing"))
		r.Zero(r.inspect("missing/deeper"))
		r.Zero(r.inspect("a/f/deeper"))
	})
}

func TestReadOnlyIsRecursiveAndPrivate(t *testing.T) {
	each(t, "src/sub ro rw", func(r rig) {
		r.NoError(r.tmpfs("src/sub", "nosuid", "nodev"))
		r.NoError(r.bind("src", "ro", true))
		r.NoError(r.bind("src", "rw", false))
		r.NoError(r.write("rw/sub/f", "data"))
		r.NoError(r.m.SetReadOnly(r.t.Context(), r.at("rw")))
		for _, dir := range []string{"ro", "rw"} {
			r.Equal("data", r.read(dir+"/sub/f"))
			r.ErrorIs(r.write(dir+"/f", "x"), syscall.EROFS)
			r.ErrorIs(r.write(dir+"/sub/f", "x"), syscall.EROFS)
			r.ErrorIs(r.m.RemoveAll(r.t.Context(), r.at(dir+"/sub/f")), syscall.EROFS)
			r.True(r.inspect(dir).ReadOnly)
			r.Subset(r.list(dir)[1].Options, []string{"ro", "nosuid", "nodev"})
		}
		r.NoError(r.tmpfs("ro/sub"))
		r.False(r.inspect("ro").ReadOnly, "a writable mount lies beneath")
		r.NoError(r.unmount("ro"))
		r.Empty(r.mounts("ro"))
		r.NoError(r.write("src/sub/f", "still mounted and writable"))
		r.Equal("still mounted and writable", r.read("rw/sub/f"))
	})
}

func TestTmpfsLivesAsLongAsItsLastMount(t *testing.T) {
	each(t, "a b", func(r rig) {
		r.NoError(r.tmpfs("a"))
		r.NoError(r.write("a/f", "data"))
		r.NoError(r.bind("a", "b", false))
		r.NoError(r.unmount("a"))
		r.Equal("data", r.read("b/f"))
		e := r.list("b")[0]
		r.Equal("tmpfs scratch", e.FSType+" "+e.Source)
		r.NoError(r.unmount("b"))
		r.NoError(r.tmpfs("a", "ro"))
		r.Zero(r.inspect("a/f"))
		r.ErrorIs(r.write("a/f", "x"), syscall.EROFS)
	})
}

func TestBusyMountsGoOnlyLazily(t *testing.T) {
	each(t, "a/sub b", func(r rig) {
		r.NoError(r.tmpfs("a/sub"))
		for _, held := range []string{"b", "b/sub"} {
			r.NoError(r.bind("a", "b", false))
			release, err := r.m.Hold(r.at(held))
			r.NoError(err)
			r.ErrorIs(r.unmount("b"), mount.ErrBusy)
			r.True(r.inspect(held).Mounted)
			release()
			release()
			r.NoError(r.unmount("b"))
		}
		_, err := r.m.Hold(r.at("a/sub"))
		r.NoError(err)
		r.NoError(r.m.Unmount(r.t.Context(), mount.UnmountRequest{Target: r.at("a/sub"), Lazy: true}))
		r.Empty(r.mounts(""))
	})
}

func TestServersHangResumeAndDie(t *testing.T) {
	each(t, "a b", func(r rig) {
		ctx := r.t.Context()
		s, err := r.m.MountServer(r.at("a"))
		r.need(err)
		r.NoError(r.bind("a", "b", false))
		r.NoError(r.m.Probe(ctx, r.at("b")))
		r.Zero(r.inspect("b/missing"))
		working := r.inspect("b")
		hang := func() {
			s.Hang()
			short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			r.ErrorIs(r.m.Probe(short, r.at("b")), mount.ErrHung)
			r.Equal(working, r.inspect("b"))
		}
		hang()
		waiting := make(chan error)
		go func() { waiting <- r.m.Probe(ctx, r.at("a")) }()
		s.Resume()
		r.NoError(<-waiting)
		r.NoError(r.m.Probe(ctx, r.at("b"))) // waits for the call that hung, which the next probe would share
		hang()
		r.NoError(r.unmount("a"))
		if os.Getenv(noOpenTree) != "" {
			r.ErrorIs(r.unmount("b"), mount.ErrBusy, "the probe that hangs has no copy of the mount to hang on")
		}
		s.Kill()
		s.Resume()
		r.ErrorIs(r.m.Probe(ctx, r.at("b")), mount.ErrDead)
		r.ErrorIs(r.write("b/f", "x"), syscall.ENOTCONN)
		r.Equal(working, r.inspect("b"))
		r.NoError(r.m.Unmount(ctx, mount.UnmountRequest{Target: r.at("b"), Lazy: true}))
		r.NoError(r.m.Probe(ctx, r.at("b")))
	})
}

func TestRebootDropsMountsAndKeepsDirectories(t *testing.T) {
	each(t, "a/sub b c", func(r rig) {
		r.NoError(r.write("a/f", "kept"))
		r.NoError(r.tmpfs("a/sub"))
		r.NoError(r.bind("a", "b", true))
		r.NoError(r.tmpfs("a"))
		_, err := r.m.Hold(r.at("b"))
		r.NoError(err)
		if s, err := r.m.MountServer(r.at("c")); err == nil {
			s.Hang()
		}
		seen := map[string]bool{"": true}
		for range 3 {
			id, err := r.m.BootID()
			r.NoError(err)
			r.False(seen[id])
			seen[id] = true
			r.NoError(r.m.Reboot())
		}
		r.Empty(r.mounts(""))
		r.Equal("kept", r.read("a/f"))
		r.Equal(mount.Directory, r.inspect("b").Kind)
	})
}

func TestSymlinks(t *testing.T) {
	each(t, "deep/a b", func(r rig) {
		ctx := r.t.Context()
		r.NoError(r.tmpfs("deep/a"))
		r.NoError(r.write("deep/a/f", "data"))
		r.link("deep/a", "rel")
		r.link(r.at("rel"), "abs")
		r.link("loop", "loop")
		r.Equal(r.inspect("deep/a/f"), r.inspect("abs/f"))
		r.Equal(r.inspect("deep"), r.inspect("rel/.."))
		for _, name := range []string{"rel", "rel/", "rel/."} {
			info := r.inspect(name)
			r.Equal(mount.Symlink, info.Kind)
			r.NotEmpty(info.Link)
			r.NoError(r.unmount(name))
		}
		r.Equal([]string{"deep/a"}, r.mounts("abs"))
		path, info, err := mount.Follow(ctx, r.m, r.at("abs"))
		r.NoError(err)
		r.Equal(r.at("deep/a"), path)
		r.True(info.Mounted)
		r.NoError(r.bind("abs", "b", false))
		r.Equal("data", r.read("b/f"))
		_, _, err = mount.Follow(ctx, r.m, r.at("loop"))
		r.ErrorContains(err, "too many levels")
		_, err = r.m.Inspect(ctx, r.at("loop/f"))
		r.ErrorIs(err, syscall.ELOOP)
	})
}

func TestRemovalLosesNoData(t *testing.T) {
	each(t, "keep tree/deep/sub empty", func(r rig) {
		ctx := r.t.Context()
		r.NoError(r.write("keep/canary", "alive"))
		r.NoError(r.write("blank", ""))
		r.link(r.at("keep"), "tree/link")
		r.link(r.at("keep"), "link")
		for _, name := range []string{"empty", "blank", "link", "missing"} {
			r.NoError(r.m.Remove(ctx, r.at(name)))
			r.Zero(r.inspect(name))
		}
		r.ErrorIs(r.m.Remove(ctx, r.at("keep")), mount.ErrNotEmpty)
		r.ErrorIs(r.m.Remove(ctx, r.at("keep/canary")), mount.ErrNotEmpty)
		for source, target := range map[string]string{"keep": "tree/deep/sub", "keep/canary": "tree/file"} {
			r.NoError(r.ensureBind(source, target, false))
			r.ErrorIs(r.m.Remove(ctx, r.at(target)), mount.ErrMounted)
			for _, name := range []string{target, "tree"} {
				err := r.m.RemoveAll(ctx, r.at(name))
				r.ErrorIs(err, mount.ErrMounted)
				r.ErrorContains(err, r.at(target))
			}
			r.NoError(r.unmount(target))
			r.mkdir("tree/deep")
		}
		r.NoError(r.m.RemoveAll(ctx, r.at("tree")))
		r.NoError(r.m.RemoveAll(ctx, r.at("tree")))
		r.Zero(r.inspect("tree"))
		r.Equal("alive", r.read("keep/canary"))
	})
}

func TestOnlyADeviceItselfCanBeReadOnly(t *testing.T) {
	each(t, "", func(r rig) {
		for _, readOnly := range []bool{false, true} {
			device, err := r.m.NewDevice(1<<20, readOnly)
			r.need(err)
			r.NoError(mount.EnsureBind(r.t.Context(), r.m, mount.BindRequest{Source: device, Target: r.at("dev"), ReadOnly: !readOnly}))
			info := r.inspect("dev")
			r.Equal(mount.BlockDevice, info.Kind)
			r.Equal(readOnly, info.ReadOnly)
			if err := r.write("dev", "data"); readOnly {
				r.ErrorIs(err, syscall.EROFS)
			} else {
				r.NoError(err)
				data, err := r.m.ReadFile(device)
				r.NoError(err)
				r.Equal(1<<20, len(data))
				r.Equal("data", string(data[:4]))
			}
			r.NoError(mount.Clear(r.t.Context(), r.m, r.at("dev")))
			r.Zero(r.inspect("dev"))
		}
	})
}

func TestBadInputChangesNothing(t *testing.T) {
	each(t, "a b", func(r rig) {
		ctx := r.t.Context()
		r.NoError(r.write("file", ""))
		r.link("b", "link")
		for _, option := range []string{"hush,bind", `x="hush`, `x="a",y="hush`, `hush\`, `x="hush\""`, "hush\x00", "bind", "remount"} {
			err := r.tmpfs("a", option)
			r.ErrorIs(err, fs.ErrInvalid, option)
			r.NotContains(err.Error(), "hush")
		}
		r.ErrorIs(r.m.Mount(ctx, mount.MountRequest{Source: "-a", Target: r.at("a"), FSType: "tmpfs"}), fs.ErrInvalid)
		r.ErrorIs(r.tmpfs("missing"), fs.ErrNotExist)
		r.ErrorIs(r.bind("missing", "a", false), fs.ErrNotExist)
		r.ErrorIs(r.bind("a", "missing", false), fs.ErrNotExist)
		for _, name := range []string{"file", "link"} {
			r.ErrorIs(r.tmpfs(name), fs.ErrInvalid)
			r.ErrorIs(r.bind("a", name, false), fs.ErrInvalid)
		}
		r.ErrorIs(r.bind("file", "a", false), syscall.ENOTDIR)
		r.ErrorIs(r.m.SetReadOnly(ctx, r.at("a")), fs.ErrInvalid)
		r.ErrorIs(r.m.Probe(ctx, r.at("missing")), fs.ErrNotExist)
		_, err := r.m.Inspect(ctx, "relative")
		r.ErrorIs(err, fs.ErrInvalid)
		_, err = r.m.NewDevice(100, false)
		r.ErrorIs(err, fs.ErrInvalid)

		ended, cancel := context.WithCancel(ctx)
		cancel()
		r.ErrorIs(r.m.Bind(ended, mount.BindRequest{Source: r.at("a"), Target: r.at("b")}), context.Canceled)
		r.ErrorIs(r.m.RemoveAll(ended, r.at("a")), context.Canceled)
		r.ErrorIs(r.m.Probe(ended, r.at("a")), mount.ErrHung)
		r.DirExists(r.at("a"))
		r.Empty(r.mounts(""))
	})
}

func TestEnsureAndClearCanBeRepeated(t *testing.T) {
	each(t, "a other", func(r rig) {
		ctx := r.t.Context()
		for _, readOnly := range []bool{false, false, true, true} {
			r.NoError(r.ensureBind("a", "b", readOnly))
			r.Equal(readOnly, r.inspect("b").ReadOnly)
			r.NoError(mount.EnsureMount(ctx, r.m, mount.MountRequest{Source: "x", Target: r.at("c"), FSType: "tmpfs"}))
		}
		r.ErrorIs(r.ensureBind("other", "b", false), mount.ErrMounted)
		r.ErrorIs(r.ensureBind("missing", "d", false), fs.ErrNotExist)
		r.ElementsMatch([]string{"b", "c"}, r.mounts(""))
		r.NoError(r.tmpfs("b"))
		r.NoError(r.tmpfs("c"))
		r.NoError(mount.UnmountAll(ctx, r.m, r.at("c")))
		r.NoError(os.WriteFile(r.at("c/stray"), nil, 0o600))
		for range 2 {
			r.NoError(mount.Clear(ctx, r.m, r.at("b")))
			r.NoError(mount.Clear(ctx, r.m, r.at("c")))
		}
		r.Empty(r.mounts(""))
		r.Zero(r.inspect("b"))
		r.FileExists(r.at("c/stray"))
	})
}

func TestABindKeepsTheFileThatItWasGiven(t *testing.T) {
	each(t, "", func(r rig) {
		r.NoError(r.write("old", "old"))
		r.NoError(r.write("new", "new"))
		r.NoError(r.ensureBind("old", "target", false))
		r.NoError(os.Rename(r.at("new"), r.at("old")))
		r.ErrorIs(r.ensureBind("old", "target", false), mount.ErrMounted)
	})
}
