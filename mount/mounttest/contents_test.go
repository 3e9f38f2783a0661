package mounttest_test

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

// bindSub binds at "t".
func (r rig) bindSub(source, sub string) error {
	return mount.EnsureBind(r.t.Context(), r.m, mount.BindRequest{Source: r.at(source), SubPath: sub, Target: r.at("t")})
}

func (r rig) setGroup(name string, gid int64) error {
	return r.m.SetGroup(r.t.Context(), mount.GroupRequest{Path: r.at(name), GID: gid})
}

func (r rig) group(name string) int64 {
	gid, err := r.m.Group(r.at(name))
	r.NoError(err)
	return gid
}

func (r rig) usage(name string, walk bool) mount.Usage {
	usage, err := r.m.Usage(r.t.Context(), mount.UsageRequest{Path: r.at(name), Walk: walk})
	r.NoError(err)
	return usage
}

func TestSubPathsShowPartOfTheSource(t *testing.T) {
	each(t, "v/a/b v/inner", func(r rig) {
		r.NoError(r.write("v/a/f", "data"))
		r.NoError(r.tmpfs("v/inner"))
		r.link("../f", "v/a/b/up")
		r.link("a/b", "v/down")
		for sub, want := range map[string]string{
			".": "v", "a//./b/": "v/a/b", "a/f": "v/a/f", "down": "v/a/b", "down/up": "v/a/f",
			"new/..x": "v/new/..x", "down/new": "v/a/b/new", "inner/new": "v/inner/new",
		} {
			r.NoError(r.bindSub("v", sub), sub)
			layers := r.mounts("t")
			r.NoError(r.bindSub("v", sub), sub)
			r.Equal(layers, r.mounts("t"), sub)
			r.Equal(r.inspect(want).FileID, r.inspect("t").FileID, sub)
			r.NoError(r.unmount("t")) // leaves a mount point, which may be of the wrong kind for the next
		}
		r.NoError(r.m.Bind(r.t.Context(), mount.BindRequest{Source: r.at("v"), SubPath: "a", Target: r.at("ro"), ReadOnly: true}))
		r.ErrorIs(r.write("ro/f", "x"), syscall.EROFS)
		r.ErrorIs(r.bindSub("ro", "missing"), syscall.EROFS)
		r.NoError(r.write("v/a/f", "still writable"))
	})
}

func TestSubPathsThatLeaveAreRefused(t *testing.T) {
	each(t, "v/a outside", func(r rig) {
		r.NoError(r.write("v/f", "data"))
		r.link(r.at("outside"), "v/absolute")
		r.link("../../outside", "v/a/relative")
		r.link("loop", "v/loop")
		for _, sub := range []string{"..", "a/..", "/a", "absolute", "absolute/new", "a/relative", "a/relative/new", "a\x00", strings.Repeat("a/", 2048)} {
			r.ErrorIs(r.bindSub("v", sub), fs.ErrInvalid, sub)
		}
		r.ErrorIs(r.bindSub("v", "loop"), syscall.ELOOP)
		r.ErrorIs(r.bindSub("v", "f/x"), syscall.ENOTDIR)
		r.Zero(r.inspect("t"))
		r.Zero(r.inspect("outside/new"))
	})
}

func TestSetGroupCoversOneTreeInOneMount(t *testing.T) {
	each(t, "v/a v/inner outside ro", func(r rig) {
		if _, fake := r.m.(*mounttest.Fake); !fake && os.Chown(r.at("ro"), -1, 4242) != nil {
			mounttest.Skip(r.t, "cannot give files to another group")
		}
		r.NoError(r.write("v/a/f", "data"))
		r.link("../outside", "v/link")
		r.NoError(r.bind("outside", "v/inner", false))
		r.NoError(r.bind("v", "ro", true))
		before := r.group("outside")
		r.ErrorIs(r.setGroup("ro", 4242), syscall.EROFS)
		r.ErrorIs(r.setGroup("v/link", 4242), fs.ErrInvalid)
		r.ErrorIs(r.setGroup("v", -1), fs.ErrInvalid)
		r.ErrorIs(r.setGroup("v", 1<<32-1), fs.ErrInvalid)
		r.ErrorIs(r.setGroup("missing", 4242), fs.ErrNotExist)
		r.Equal(before, r.group("v"))
		for _, gid := range []int64{4242, 4343} {
			r.NoError(r.setGroup("v", gid))
			r.NoError(r.write("v/a/later", "data"))
			r.NoError(r.setGroup("ro", gid), "there is nothing to write")
			for name, want := range map[string]int64{"v": gid, "v/a/f": gid, "v/a/later": gid, "ro/a": gid, "v/inner": before, "v/link": before} {
				r.Equal(want, r.group(name), name)
			}
		}
	})
}

func TestUsageOfAFilesystemATreeAndADevice(t *testing.T) {
	const size = 1 << 16 // whole pages everywhere
	each(t, "v outside", func(r rig) {
		r.NoError(r.tmpfs("v", "size=1048576"))
		r.mkdir("v/tree/inner")
		for _, name := range []string{"v/f", "v/tree/f", "outside/f"} {
			r.NoError(r.write(name, strings.Repeat("x", size)))
		}
		r.NoError(os.Link(r.m.Resolve(r.at("v/tree/f")), r.m.Resolve(r.at("v/tree/again"))))
		r.link("../f", "v/tree/link")
		r.NoError(r.bind("outside", "v/tree/inner", false))
		r.Equal(mount.Amount{Total: 1 << 20, Used: 2 * size, Available: 1<<20 - 2*size}, r.usage("v", false).Bytes)
		tree := r.usage("v/tree", true)
		r.EqualValues(1<<20, tree.Bytes.Total)
		r.EqualValues(size, tree.Bytes.Used)
		r.EqualValues(3, tree.Inodes.Used)
		r.EqualValues(size, r.usage("v/tree/link", true).Bytes.Used)
		_, err := r.m.Usage(r.t.Context(), mount.UsageRequest{Path: r.at("missing")})
		r.ErrorIs(err, fs.ErrNotExist)

		device, err := r.m.NewDevice(1<<20, false)
		r.need(err)
		r.NoError(mount.EnsureBind(r.t.Context(), r.m, mount.BindRequest{Source: device, Target: r.at("dev")}))
		r.Equal(mount.Usage{Bytes: mount.Amount{Total: 1 << 20}}, r.usage("dev", false))
	})
}

func TestUsageOfHungAndDeadMounts(t *testing.T) {
	each(t, "a", func(r rig) {
		s, err := r.m.MountServer(r.at("a"))
		r.need(err)
		s.Hang()
		for _, walk := range []bool{false, true} {
			short, cancel := context.WithTimeout(r.t.Context(), 50*time.Millisecond)
			_, err = r.m.Usage(short, mount.UsageRequest{Path: r.at("a"), Walk: walk})
			cancel()
			r.ErrorIs(err, mount.ErrHung)
		}
		s.Kill()
		_, err = r.m.Usage(r.t.Context(), mount.UsageRequest{Path: r.at("a")})
		r.ErrorIs(err, mount.ErrDead)
	})
}
