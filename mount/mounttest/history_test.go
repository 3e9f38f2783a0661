package mounttest_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
)

func TestRandomHistoriesEndAlikeOnFakeAndKernel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			want := history(t, mounttest.Kernel(t), seed)
			for i, got := range history(t, mounttest.New(t), seed) {
				require.Equal(t, want[i], got, "step %d", i)
			}
		})
	}
}

// history makes random changes, and describes the machine after each.
func history(t *testing.T, m mounttest.Machine, seed uint64) (log []string) {
	names := []string{"a", "a/x", "a/x/x", "b", "b/x", "b/x/x", "c", "c/x"}
	r, random := newRig(t, m, names...), rand.New(rand.NewPCG(seed, 0))
	for range 25 {
		from, to := names[random.IntN(len(names))], names[random.IntN(len(names))]
		var err error
		op := random.IntN(9)
		switch op {
		case 0, 1, 2, 3:
			err = r.bind(from, to, op == 0)
		case 4:
			err = r.m.SetReadOnly(t.Context(), r.at(to))
		case 5:
			err = r.write(to+"/f", from)
		default:
			err = r.unmount(to)
		}
		cause := slices.IndexFunc([]error{nil, fs.ErrNotExist, fs.ErrInvalid, syscall.EROFS, mount.ErrBusy}, func(e error) bool { return errors.Is(err, e) })
		line := fmt.Sprintln(op, from, to, cause, slices.Sorted(slices.Values(r.mounts(""))))
		for _, name := range names {
			info := r.inspect(name)
			data, _ := m.ReadFile(r.at(name + "/f"))
			line += fmt.Sprintln(name, info.Kind, info.Mounted, info.ReadOnly, len(r.mounts(name)), string(data))
		}
		log = append(log, line)
	}
	return log
}
