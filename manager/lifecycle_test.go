package manager_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
)

func TestStepsFollowWhatTheDriverAdvertises(t *testing.T) {
	for name, c := range map[string]struct {
		driver   csitest.Config
		up, down string
	}{
		"publish only": {csitest.Config{}, "publish", "unpublish"},
		"attach":       {csitest.Config{Attach: true}, "attach publish", "unpublish detach"},
		"stage":        {csitest.Config{Stage: true, NodeOnly: true}, "stage publish", "unpublish unstage"},
		"both":         {full, "attach stage publish", "unpublish unstage detach"},
		"split":        {csitest.Config{Attach: true, Stage: true, Split: true}, "attach stage publish", "unpublish unstage detach"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, c.driver, func(t *testing.T, r *rig) {
				spec := r.volume("v")
				a := r.acquire("a", spec)
				assert.Equal(t, c.up, r.calls())
				r.reopen()
				b := r.acquire("b", spec)
				assert.NotEqual(t, a, b)
				assert.Equal(t, a, r.acquire("a", spec))
				assert.Equal(t, "publish", r.calls(), "what is intact costs no call")

				r.reopen()
				r.release("a")
				r.release("a")
				assert.Equal(t, "unpublish", r.calls())
				r.shows(b, "v")
				r.reopen()
				r.release("b")
				assert.Equal(t, c.down, r.calls())
				r.clean()
			})
		})
	}
}

func TestEachHolderPublishesWithItsOwnSecret(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		secrets := volume.StaticSecrets{}
		for _, name := range []string{"attach", "stage", "alice", "bob"} {
			secrets[volume.SecretRef{Name: name}] = volume.Secret{"key": "of-" + name}
		}
		r.cfg.Secrets = secrets
		r.reopen()
		spec := r.volume("v")
		spec.Secrets = volume.SecretRefs{Attach: volume.SecretRef{Name: "attach"}, Stage: volume.SecretRef{Name: "stage"}, Publish: volume.SecretRef{Name: "alice"}}
		r.acquire("a", spec)
		req := request("b", spec)
		req.PublishSecret = volume.SecretRef{Name: "bob"}
		_, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		req.Workload, req.PublishSecret = "c", volume.SecretRef{Name: "absent"}
		_, err = r.Acquire(t.Context(), req)
		assert.ErrorContains(t, err, `secret "absent"`)
		r.release("a")
		r.release("b")

		var sent []string
		for _, c := range r.driver.Calls() {
			if req, ok := c.Request.(interface{ GetSecrets() map[string]string }); ok {
				sent = append(sent, req.GetSecrets()["key"])
			}
		}
		assert.Equal(t, []string{"of-attach", "of-stage", "of-alice", "of-bob", "of-attach"}, sent)
		r.clean()
	})
}

func TestReadOnlyBindsOneHolderAlone(t *testing.T) {
	each(t, csitest.Config{Attach: true, Stage: true, PublishReadOnly: true}, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		readOnly := spec.Clone()
		readOnly.ReadOnly = true
		reader, writer := r.acquire("reader", readOnly), r.acquire("writer", spec)
		assert.ErrorIs(t, r.machine.WriteFile(filepath.Join(reader, "f"), nil), syscall.EROFS)
		assert.NoError(t, r.machine.WriteFile(filepath.Join(writer, "f"), nil))

		many := r.volume("w")
		many.AccessMode = volume.ReadOnlyMany
		mnt, err := r.Acquire(t.Context(), request("c", many))
		require.NoError(t, err)
		assert.True(t, mnt.ReadOnly)
		assert.ErrorIs(t, r.machine.WriteFile(filepath.Join(mnt.Path, "f"), nil), syscall.EROFS)
	})
}

func TestManyGoroutinesShareVolumesOneCallAtATime(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		var busy sync.Map
		r.driver.Intercept(func(_ context.Context, c csitest.Call, act func() error) error {
			if c.Handle != "" {
				_, overlap := busy.LoadOrStore(c.Handle, true)
				assert.False(t, overlap)
				defer busy.Delete(c.Handle)
			}
			return act()
		})
		specs := []*volume.Spec{r.volume("u"), r.volume("v"), r.volume("w")}
		var wg sync.WaitGroup
		for i := range 32 {
			wg.Go(func() {
				rng, workload := rand.New(rand.NewPCG(1, uint64(i))), fmt.Sprint("w", i)
				for range 10 {
					spec := specs[rng.IntN(len(specs))]
					if mnt, err := r.Acquire(t.Context(), request(workload, spec)); assert.NoError(t, err) {
						r.shows(mnt.Path, spec.Handle)
					}
					assert.NoError(t, r.ReleaseWorkload(t.Context(), workload))
				}
			})
		}
		wg.Wait()
		for _, c := range r.driver.Calls() {
			assert.NoError(t, c.Err, "the driver turns an overlapping call away")
		}
		r.clean()
	})
}

func TestADefiniteFailureIsUndoneAtOnce(t *testing.T) {
	for method, want := range map[string]string{
		attach:  "attach",
		stage:   "attach stage detach",
		publish: "attach stage publish unstage detach",
	} {
		t.Run(method, func(t *testing.T) {
			each(t, full, func(t *testing.T, r *rig) {
				r.driver.FailBefore(method, status.Error(codes.InvalidArgument, "no"))
				_, err := r.Acquire(t.Context(), request("a", r.volume("v")))
				assert.ErrorIs(t, err, volume.ErrInvalid)
				assert.False(t, volume.MayHaveHappened(err))
				assert.Equal(t, want, r.calls())
				r.clean()
			})
		})
	}
}

func TestAnUnknownOutcomeIsResumedOrReleased(t *testing.T) {
	for method, want := range map[string][2]string{
		attach:  {"attach stage publish", "detach"},
		stage:   {"stage publish", "unstage detach"},
		publish: {"publish", "unpublish unstage detach"},
	} {
		t.Run(method, func(t *testing.T) {
			each(t, full, func(t *testing.T, r *rig) {
				spec := r.volume("v")
				fail := func() {
					r.driver.FailAfter(method, status.Error(codes.Internal, "reply lost"))
					_, err := r.Acquire(t.Context(), request("a", spec))
					require.True(t, volume.MayHaveHappened(err))
					assert.Equal(t, manager.StateAcquiring, r.Status().Volumes[0].State)
					r.calls()
				}
				fail()
				r.acquire("a", spec)
				assert.Equal(t, want[0], r.calls())
				r.release("a")
				fail()
				r.release("a")
				assert.Equal(t, want[1], r.calls())
				r.clean()
			})
		})
	}
}

func TestACancelledAcquireReturnsWhileItsCallGoesOn(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		gate := r.abandon(request("a", spec), stage)
		r.acquire("other", r.volume("w"))
		r.calls()
		gate.Release()
		r.acquire("a", spec)
		assert.Equal(t, "publish", r.calls(), "the stage's outcome was learnt")
	})
}

func TestADriversRefusalToShareFailsOnlyTheNewcomer(t *testing.T) {
	each(t, csitest.Config{Stage: true, SingleTarget: true}, func(t *testing.T, r *rig) {
		spec := r.volume("v")
		a := r.acquire("a", spec)
		_, err := r.Acquire(t.Context(), request("b", spec))
		assert.ErrorIs(t, err, volume.ErrConflict)
		assert.Equal(t, "stage publish publish", r.calls())
		r.shows(a, "v")
		assert.Len(t, r.Status().Volumes[0].Holders, 1)
	})
}

func TestAnAttachmentPassedInIsUsedAndNeverUndone(t *testing.T) {
	each(t, csitest.Config{Stage: true, NodeOnly: true}, func(t *testing.T, r *rig) {
		req := request("a", r.volume("v"))
		req.Attachment = &volume.Attachment{PublishContext: map[string]string{"lun": "7"}}
		_, err := r.Acquire(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, "7", r.driver.Calls()[0].Request.(*pb.NodeStageVolumeRequest).GetPublishContext()["lun"])
	})
	each(t, full, func(t *testing.T, r *rig) {
		spec, ctx := r.volume("v"), t.Context()
		attachment, err := r.cfg.Plugins[0].(volume.Attachable).Attach(ctx, volume.AttachRequest{Spec: spec})
		require.NoError(t, err)
		req := request("a", spec)
		req.Attachment = &attachment
		_, err = r.Acquire(ctx, req)
		require.NoError(t, err)
		r.reopen()
		r.acquire("b", spec)
		r.release("a")
		r.release("b")
		assert.Equal(t, "attach stage publish publish unpublish unpublish unstage", r.calls())
		r.clean()
	})
}

func TestBuiltInPluginsThroughTheManager(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		r.volume("host")
		specs := map[string]*volume.Spec{
			"disk":   {Driver: "volkit/emptydir"},
			"memory": emptydir.Spec(emptydir.Options{Memory: true, Size: 1 << 20}),
			"host":   hostpath.Spec(r.driver.DataDir("host"), hostpath.Options{Type: hostpath.Directory}),
		}
		for name, spec := range specs {
			var paths []string
			for _, workload := range []string{"a", "b"} {
				mnt, err := r.Acquire(t.Context(), manager.Request{Workload: workload, Name: name, Spec: spec})
				require.NoError(t, err)
				paths = append(paths, filepath.Join(mnt.Path, "f"))
			}
			require.NoError(t, r.machine.WriteFile(paths[0], []byte("x")))
			_, err := r.machine.ReadFile(paths[1])
			assert.Equal(t, name == "host", err == nil, "%s: only a host path is shared", name)
		}
		r.reopen()
		require.NoError(t, r.ReleaseWorkload(t.Context(), "a"))
		require.NoError(t, r.ReleaseWorkload(t.Context(), "b"))
		r.clean()
		r.shows(r.driver.DataDir("host"), "host")
	})
}

func TestAnyTextMakesShortDistinctPaths(t *testing.T) {
	each(t, full, func(t *testing.T, r *rig) {
		paths := map[string]bool{}
		texts := []string{"../../x", "a/b", "a", "b/a", " \n\\", strings.Repeat("é", 400)}
		for i, text := range texts {
			spec := r.volume(text)
			spec.Name = "the same for all"
			mnt, err := r.Acquire(t.Context(), manager.Request{Workload: text, Name: texts[(i+1)%len(texts)], Spec: spec})
			require.NoError(t, err)
			r.shows(mnt.Path, text)
			rest, under := strings.CutPrefix(mnt.Path, r.cfg.Root)
			assert.True(t, under)
			assert.Len(t, rest, 74, "within 128 bytes under a root of 48")
			paths[filepath.Dir(mnt.Path)] = true
		}
		assert.Len(t, paths, len(texts))
	})
}
