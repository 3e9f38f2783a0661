package main

import (
	"context"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volkit/volkit/csi/csitest"
)

func TestStatusShowsWhatADriverCallsAbnormal(t *testing.T) {
	bothWays(t, func(r *rig) {
		_, flags := r.driver(csitest.AlwaysAbnormal)
		r.ok(append(flags, "acquire", "db", "pv-1")...)
		assert.Regexp(r, `(?s)ready \(abnormal\).*its driver calls it abnormal: \w`, r.ok("status"))
		assert.Contains(r, r.ok("status", "-o", "json"), `"abnormal": true`)
	})
}

func TestAReadyVolumeWithWorkLeftSaysWhatThatIs(t *testing.T) {
	for want, fail := range map[string]func(*rig, *csitest.Driver, []string){
		"holder web/pv-1 is stuck releasing": func(r *rig, d *csitest.Driver, flags []string) {
			r.ok(append(flags, "acquire", "web", "pv-1")...)
			refuse(d, "NodeUnpublishVolume", "the array is on fire")
			r.run("release", "web")
		},
		"has yet to grow": func(r *rig, d *csitest.Driver, flags []string) {
			refuse(d, "NodeExpandVolume", "the array is on fire")
			r.run(append(flags, "expand", "pv-1", "--size", "32Mi")...)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := kernelRig(t)
			d, flags := r.driver()
			r.ok(append(flags, "acquire", "db", "pv-1")...)
			fail(r, d, flags)
			for _, command := range []string{"reconcile", "status", "doctor"} {
				text := r.run(command).stdout
				assert.Contains(t, text, want, command)
				assert.NotRegexp(t, `(stuck|still) ready|is ready(:|\n)`, text, command)
			}
		})
	}
}

func TestWorkThatWaitsForADriverIsNotGivenUp(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	for _, name := range []string{"doomed", "other", "lost"} {
		r.ok(append(flags, "create", name, "--class", "fast", "--size", "16Mi")...)
	}
	r.ok(append(flags, "acquire", "db", "pv-1")...)
	require.NoError(t, syscall.Unmount(r.ok("acquire", "web", "lost"), 0))
	for _, name := range []string{"doomed", "other"} {
		d.FailBefore("DeleteVolume", status.Error(codes.Unavailable, "shutting down"))
		r.run("delete", name)
	}
	d.Stop()
	r.run("release", "db")
	for range 3 {
		assert.Equal(t, 1, r.run("reconcile").status)
	}
	for _, command := range []string{"status", "doctor"} {
		text := r.run(command).stdout
		assert.NotRegexp(t, `--force|stuck|volkit .*release`, text)
		assert.Equal(t, 4, strings.Count(text, "waiting for its storage"), text)
	}

	require.NoError(t, d.Restart())
	assert.Equal(t, "holder web/lost repaired: restart it if it is running\nholder db/pv-1 released\nvolume doomed deleted\nvolume other deleted", r.ok("reconcile"))
	assert.Equal(t, "nothing to do", r.ok("reconcile"))
}

func TestReconcileTellsAllThatItFinishes(t *testing.T) {
	lost := status.Error(codes.Internal, "the reply was lost")
	for _, c := range []struct{ method, command, want string }{
		{"CreateVolume", "create more --class fast --size 16Mi", "volume more created"},
		{"CreateSnapshot", "snapshot create data nightly", "snapshot nightly created"},
		{"ControllerExpandVolume", "expand data --size 32Mi", "volume data expanded"},
		{"DeleteVolume", "delete data", "volume data deleted"},
	} {
		t.Run(c.method, func(t *testing.T) {
			r := kernelRig(t)
			d, flags := r.driver()
			r.ok(append(flags, "create", "data", "--class", "fast", "--size", "16Mi")...)
			d.FailAfter(c.method, lost)
			require.Equal(t, 1, r.run(append(flags, strings.Fields(c.command)...)...).status)
			assert.Equal(t, c.want, r.ok("reconcile"))
		})
	}
	t.Run("a killed verify", func(t *testing.T) {
		r := kernelRig(t)
		d, flags := r.driver()
		gate := d.Hold("ListVolumes")
		p := r.command(append(flags, "verify", "fast", "--size", "16Mi")...).start()
		r.reach(gate)
		p.signal(syscall.SIGKILL).wait()
		assert.Equal(t, "volume volkit-verify-source deleted", r.ok("reconcile"))
	})
}

func TestNoAdviceToAllowWhatTheDriverLacks(t *testing.T) {
	r := plainRig(t)
	d, flags := r.driver()
	r.write("m.yaml", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fixed}, provisioner: csitest.volkit.dev}")
	advice := `allowVolumeExpansion|add a Volume`
	assert.Regexp(t, advice, r.ok(append(flags, "classes", "fixed")...))
	require.NoError(t, d.RestartWith(func(cfg *csitest.Config) { *cfg = csitest.Config{Create: true} }))
	assert.NotRegexp(t, advice, r.ok(append(flags, "classes", "fixed")...))
	for _, feature := range []string{"expand", "expand-online", "snapshot", "group-snapshot"} {
		assert.Contains(t, r.run(append(flags, "can", "fixed", feature)...).stdout, "no: the driver does not advertise")
	}
}

func TestTimeIsSaidToRunOutOnlyWhenItHas(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	acquire := append([]string{"acquire", "db", "pv-1"}, flags...)
	d.FailBefore("NodePublishVolume", status.Error(codes.DeadlineExceeded, "the array is slow"))
	res := r.run(append(acquire, "--timeout", "50s")...)
	assert.Contains(t, res.stderr, "the array is slow")
	assert.NotContains(t, res.stderr, "timeout")

	d.Intercept(func(ctx context.Context, call csitest.Call, act func() error) error {
		if call.Method != "NodePublishVolume" {
			return act()
		}
		<-ctx.Done()
		return status.FromContextError(ctx.Err()).Err()
	})
	res = r.run(append(acquire, "--timeout", "50s", "--step-timeout", "300ms")...)
	assert.Contains(t, res.stderr, "--step-timeout is 300ms")
	assert.NotContains(t, res.stderr, "--timeout")
	res = r.run(append(acquire, "--timeout", "300ms")...)
	assert.Contains(t, res.stderr, "--timeout is 300ms")
	assert.NotContains(t, res.stderr, "--step-timeout")
}

func TestHalfASplitDriverNamesTheFlagForTheOther(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver()
	require.NoError(t, d.RestartWith(func(cfg *csitest.Config) { cfg.Split = true }))
	for _, command := range []string{"acquire db pv-1", "create data --size 16Mi --class fast", "classes fast"} {
		res := r.run(append(flags, strings.Fields(command)...)...)
		assert.Contains(t, res.stdout+res.stderr, "--csi-controller", command)
	}
}

func TestACauseIsNamedOnce(t *testing.T) {
	r := plainRig(t)
	res := r.run("status", "--csi", "no name=/absent.sock")
	assert.Equal(t, 1, strings.Count(res.stderr, "invalid request"), res.stderr)
}
