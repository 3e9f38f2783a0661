package manager_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
)

func (r *rig) stateFile() string { return filepath.Join(r.cfg.Root, "state.db") }

// edit closes the manager and changes its state file.
func (r *rig) edit(f func(*bolt.Tx) error) {
	require.NoError(r.t, r.Close())
	db, err := bolt.Open(r.stateFile(), 0o600, nil)
	require.NoError(r.t, err)
	require.NoError(r.t, errors.Join(db.Update(f), db.Close()))
}

// garble changes one letter in each record of a bucket that holds text, leaving it valid JSON.
// It removes the second copies, which would mend it.
func (r *rig) garble(bucket, text string) {
	r.edit(func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(bucket))
		changed := map[string][]byte{}
		_ = b.ForEach(func(k, v []byte) error {
			if bytes.Contains(v, []byte(text)) {
				changed[string(k)] = bytes.Replace(v, []byte(text), []byte("X"+text[1:]), 1)
			}
			return nil
		})
		require.Len(r.t, changed, 1)
		for k, v := range changed {
			require.NoError(r.t, b.Put([]byte(k), v))
		}
		return nil
	})
	require.NoError(r.t, os.RemoveAll(filepath.Join(r.cfg.Root, "records")))
	r.reopen()
}

func TestOneDamagedRecordCostsOnlyItsVolume(t *testing.T) {
	for record, text := range map[string]string{"volume": "victim", "holder": "alice"} {
		for _, wayBack := range []string{"acquire", "force"} {
			t.Run(record+" "+wayBack, func(t *testing.T) {
				each(t, full, func(t *testing.T, r *rig) {
					spec := r.volume("victim")
					path := r.acquire("alice", spec)
					r.acquire("bob", spec)
					r.acquire("other", r.volume("w"))
					r.garble("volumes", text)
					before := r.inspect(path)

					r.release("other")
					_ = r.Release(t.Context(), "bob", "data")
					report, _ := r.Reconcile(t.Context())
					require.Len(t, report.Remaining, 1)
					assert.Equal(t, manager.StateDamaged, r.only().State)
					assert.Equal(t, before, r.inspect(path))
					assert.True(t, r.inspect(stagingOf(path)).Mounted)

					if wayBack == "acquire" {
						r.acquire("alice", spec)
						assert.Equal(t, before, r.inspect(path), "the live mount is adopted")
					} else {
						require.NoError(t, r.Release(t.Context(), "bob", "data", manager.Force()))
						assert.Equal(t, before, r.inspect(path))
						r.unmount(path)
						require.NoError(t, r.Release(t.Context(), "alice", "data", manager.Force()))
					}
					r.prune()
					r.clean()
				})
			})
		}
	}
}

func TestALostStateFileUnmountsNothingAndHasAWayBack(t *testing.T) {
	noise := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	page := os.Getpagesize()
	for name, spoil := range map[string]func(file string, data []byte) error{
		"deleted":     func(file string, _ []byte) error { return os.Remove(file) },
		"emptied":     func(file string, _ []byte) error { return os.Truncate(file, 0) },
		"cut in meta": func(file string, _ []byte) error { return os.Truncate(file, 100) },
		"cut in data": func(file string, _ []byte) error { return os.Truncate(file, int64(2*page)) },
		"noise":       func(file string, _ []byte) error { return os.WriteFile(file, noise, 0o600) },
		"pages zeroed": func(file string, data []byte) error {
			clear(data[2*page:])
			return os.WriteFile(file, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, full, func(t *testing.T, r *rig) {
				spec, scratch := r.volume("v"), request("c", emptydir.Spec(emptydir.Options{}))
				r.acquire("a", spec)
				b := r.acquire("b", spec)
				c, err := r.Acquire(t.Context(), scratch)
				require.NoError(t, errors.Join(err, r.Close()))
				data, err := os.ReadFile(r.stateFile())
				require.NoError(t, errors.Join(err, spoil(r.stateFile(), data)))
				before := r.inspect(b)

				for range 2 {
					_, err = manager.Open(r.cfg)
					require.ErrorIs(t, err, manager.ErrDamaged)
					assert.ErrorIs(t, err, manager.ErrNeedsRebuild)
					assert.ErrorContains(t, err, "rebuild the state")
				}
				r.cfg.Rebuild = true
				r.reopen()
				assert.Len(t, r.reconcile().Leftovers, 4)
				assert.DirExists(t, c.Path)

				r.driver.FailBefore(attach, errRejected)
				_, err = r.Acquire(t.Context(), request("a", spec))
				require.Error(t, err)
				assert.Len(t, r.mounts(), 3, "a failed adoption undoes nothing")
				r.acquire("a", spec)
				assert.ErrorIs(t, r.Release(t.Context(), "a", "data"), manager.ErrStillMounted, "b is not known yet")
				r.acquire("b", spec)
				assert.Equal(t, before, r.inspect(b))
				_, err = r.Acquire(t.Context(), scratch)
				require.NoError(t, err)
				assert.Empty(t, r.Status().Leftovers)
				r.prune()
				r.clean()
			})
		})
	}
}

func TestAFullDiskStopsNewMountsButNotUnmounts(t *testing.T) {
	r := newRig(t, mounttest.Kernel(t), full)
	r.cfg.Root = filepath.Join(r.machine.Dir(), "small")
	require.NoError(t, mount.EnsureMount(t.Context(), r.machine, mount.MountRequest{Target: r.cfg.Root, FSType: "tmpfs", Options: []string{"size=1m"}}))
	r.reopen()
	old, live := r.acquire("old", r.volume("old")), r.acquire("live", r.volume("live"))
	filler := filepath.Join(r.cfg.Root, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 2<<20), 0o600), syscall.ENOSPC)
	r.calls()

	big := r.volume("new")
	big.Attributes["padding"] = strings.Repeat("x", 60<<10) // more than the file's free pages
	_, err := r.Acquire(t.Context(), request("new", big))
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.False(t, volume.MayHaveHappened(err))
	assert.Empty(t, r.calls())
	_ = r.Release(t.Context(), "old", "data")
	assert.False(t, r.inspect(old).Mounted || r.inspect(stagingOf(old)).Mounted)
	r.shows(live, "live")

	require.NoError(t, os.Remove(filler))
	r.prune()
	assert.Empty(t, r.Status().Volumes)
}

func TestALaterFormatIsRefusedUntouched(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	r.acquire("a", r.volume("v"))
	r.edit(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("99")) })
	before, err := os.ReadFile(r.stateFile())
	require.NoError(t, err)
	r.cfg.Rebuild = true
	_, err = manager.Open(r.cfg)
	assert.ErrorIs(t, err, manager.ErrVersion)
	after, err := os.ReadFile(r.stateFile())
	require.NoError(t, err)
	assert.True(t, bytes.Equal(before, after))
}

var writeFixture = flag.String("write-fixture", "", "write the state of a new format version to this `file`")

// fixtureRig has the volumes that every fixture was made with.
func fixtureRig(t *testing.T, machine mounttest.Machine) (r *rig, shared *volume.Spec) {
	r = newRig(t, machine, csitest.Full())
	r.cfg.Secrets = volume.StaticSecrets{{Namespace: "ns", Name: "login"}: {"key": "value"}}
	r.reopen()
	shared = r.volume("shared")
	shared.Name, shared.FSType, shared.MountOptions, shared.AccessMode = "Shared", "ext4", []string{"noatime"}, volume.ReadWriteMany
	shared.Secrets.Stage = volume.SecretRef{Namespace: "ns", Name: "login"}
	r.volume("leaving")
	r.volume("unsure")
	return r, shared
}

func TestStateOfEveryFormatOpensWhole(t *testing.T) {
	if *writeFixture != "" {
		r, shared := fixtureRig(t, mounttest.New(t))
		r.acquire("web", shared)
		_, err := r.Acquire(t.Context(), manager.Request{Workload: "backup", Name: "data", Spec: shared, ReadOnly: true})
		require.NoError(t, err)
		_, err = r.Acquire(t.Context(), manager.Request{Workload: "web", Name: "tmp", Spec: emptydir.Spec(emptydir.Options{})})
		require.NoError(t, err)
		r.acquire("old", r.volume("leaving"))
		r.driver.FailBefore(unstage, errInternal)
		require.Error(t, r.Release(t.Context(), "old", "data"))
		r.driver.FailAfter(stage, errInternal)
		_, err = r.Acquire(t.Context(), request("new", r.volume("unsure")))
		require.Error(t, err)
		made, err := r.Create(t.Context(), manager.CreateRequest{Name: "made", Size: 1 << 20})
		require.NoError(t, err)
		_, err = r.Expand(t.Context(), made, 2<<20)
		require.NoError(t, err)
		_, err = r.CreateSnapshot(t.Context(), manager.SnapshotRequest{Name: "nightly", Volume: made})
		require.NoError(t, err)
		r.driver.FailAfter("CreateVolume", errInternal)
		_, err = r.Create(t.Context(), manager.CreateRequest{Name: "half", Size: 1 << 20})
		require.Error(t, err)
		require.NoError(t, r.Close())
		data, err := os.ReadFile(r.stateFile())
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data)
		require.NoError(t, errors.Join(err, w.Close(), os.WriteFile(*writeFixture, packed.Bytes(), 0o644)))
	}

	files, err := filepath.Glob("../testdata/state/v*.db.gz")
	require.NoError(t, err)
	require.Len(t, files, manager.FormatVersion)
	for _, file := range files {
		packed, err := os.ReadFile(file)
		require.NoError(t, err)
		unpacker, err := gzip.NewReader(bytes.NewReader(packed))
		require.NoError(t, err)
		data, err := io.ReadAll(unpacker)
		require.NoError(t, err)
		mounttest.Each(t, func(t *testing.T, machine mounttest.Machine) {
			r, shared := fixtureRig(t, machine)
			require.NoError(t, errors.Join(r.Close(), os.WriteFile(r.stateFile(), data, 0o600)))
			r.reboot()
			var holders []string
			for _, v := range r.Status().Volumes {
				for _, h := range v.Holders {
					holders = append(holders, fmt.Sprintf("%s %s/%s %s %v", v.Handle, h.Workload, h.Name, h.State, h.ReadOnly))
				}
			}
			require.Equal(t, []string{
				"leaving old/data releasing false", "shared backup/data ready true", "shared web/data ready false",
				"unsure new/data acquiring false", " web/tmp ready false",
			}, holders)
			var assets []string
			for _, a := range r.Status().Assets {
				assets = append(assets, fmt.Sprintf("%s %s %s %d", a.Kind, a.Name, a.State, a.Size))
			}
			require.Equal(t, []string{"volume half creating 1048576", "volume made ready 2097152", "snapshot nightly ready 2097152"}, assets)
			recorded := r.Status().Volumes[1].Holders[1].Path

			r.prune("web", "backup")
			assert.Len(t, r.reconcile().Repaired, 3)
			assert.Equal(t, recorded, r.acquire("web", shared))
			assert.Equal(t, stagingOf(recorded), stagingOf(r.acquire("newcomer", shared)))
			r.prune()
			require.NoError(t, errors.Join(r.DeleteSnapshot(t.Context(), "nightly"), r.Delete(t.Context(), "made"), r.Delete(t.Context(), "half")))
			r.clean()
		})
	}
}

func TestARepeatOfAnIntactHolderNeedsNoWrite(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	var diskFull atomic.Bool
	r.cfg = manager.WithHooks(r.cfg, nil, func(what string, do func() error) error {
		if what == "commit" && diskFull.Load() {
			return syscall.ENOSPC
		}
		return do()
	})
	r.reopen()
	spec := r.volume("v")
	r.acquire("a", spec)
	diskFull.Store(true)
	_, err := r.Acquire(t.Context(), request("b", spec))
	require.ErrorIs(t, err, syscall.ENOSPC)
	r.acquire("a", spec)
	r.reconcile()
}

func TestARepairWaitsForItsIntentAlsoOnASecondTry(t *testing.T) {
	r := newRig(t, mounttest.New(t), full)
	var diskFull atomic.Bool
	r.cfg = manager.WithHooks(r.cfg, nil, func(what string, do func() error) error {
		if what == "commit" && diskFull.Load() {
			return syscall.ENOSPC
		}
		return do()
	})
	r.reopen()
	path := r.acquire("a", r.volume("v"))
	r.unmount(path)
	r.unmount(stagingOf(path))
	r.calls()
	diskFull.Store(true)
	for range 2 {
		_, err := r.Reconcile(t.Context())
		assert.ErrorIs(t, err, syscall.ENOSPC)
	}
	assert.Empty(t, r.calls())
	diskFull.Store(false)
	assert.Len(t, r.reconcile().Repaired, 1)
}
