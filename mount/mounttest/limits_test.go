package mounttest_test

import (
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/volkit/volkit/mount"
)

func TestOptionsAreNeverCutShort(t *testing.T) {
	each(t, "a", func(r rig) {
		const size = "size=1048576"
		// The kernel reads 4095 bytes, so one more would cost the size its last digit.
		options := func(length int) []string {
			list := strings.Repeat("mode=0777,", 400)
			list += "mode=" + strings.Repeat("0", length-len(list)-len("mode=777,"+size)) + "777," + size
			return strings.Split(list, ",")
		}
		r.ErrorIs(r.tmpfs("a", options(4096)...), fs.ErrInvalid)
		r.NoError(r.tmpfs("a", options(4095)...))
		r.EqualValues(1<<20, r.usage("a", false).Bytes.Total)
	})
}

func TestPathsEndAtPathMax(t *testing.T) {
	each(t, "a", func(r rig) {
		longest := r.at("missing" + strings.Repeat("/x", 2048))[:4094] + "x"
		_, err := r.m.Inspect(r.t.Context(), longest)
		r.NoError(err)
		_, err = r.m.Inspect(r.t.Context(), longest+"x")
		r.ErrorIs(err, fs.ErrInvalid)
		r.ErrorIs(r.m.Remove(r.t.Context(), longest+"x"), fs.ErrInvalid, "Inspect could not tell what it removes")
		r.ErrorIs(r.m.Mount(r.t.Context(), mount.MountRequest{Source: longest + "x", Target: r.at("a"), FSType: "tmpfs"}), fs.ErrInvalid)
	})
}

func TestFollowGoesAsFarAsTheKernel(t *testing.T) {
	each(t, "0", func(r rig) {
		for i := range 41 {
			r.link(fmt.Sprint(i), fmt.Sprint(i+1))
		}
		path, _, err := mount.Follow(r.t.Context(), r.m, r.at("40"))
		r.NoError(err)
		r.Equal(r.at("0"), path)
		_, _, err = mount.Follow(r.t.Context(), r.m, r.at("41"))
		r.ErrorIs(err, syscall.ELOOP)
	})
}
