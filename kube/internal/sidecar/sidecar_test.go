package sidecar

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is one driver name, whose sidecars have the documented rights and share a clock.
type rig struct {
	*testing.T
	name   string
	admin  client.Client
	user   *envtest.AuthenticatedUser
	clock  time.Time
	writes atomic.Int64
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, name: strings.ToLower(t.Name()), clock: time.Now().Truncate(time.Second)}
	var err error
	r.admin, err = client.New(testenv.Start(t), client.Options{Scheme: convert.Scheme()})
	require.NoError(t, err)
	id := metav1.ObjectMeta{Name: objectName(r.name)}
	r.user, err = testenv.Env(t).AddUser(envtest.User{Name: id.Name}, nil)
	require.NoError(t, err)
	group := []string{v1alpha1.GroupVersion.Group}
	role := &rbacv1.ClusterRole{ObjectMeta: id, Rules: []rbacv1.PolicyRule{
		{APIGroups: group, Resources: []string{"provisionercapabilities"}, Verbs: []string{"get", "create", "update"}},
		{APIGroups: group, Resources: []string{"provisionercapabilities/status"}, Verbs: []string{"update"}},
	}}
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: id,
		RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: id.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: id.Name}}}
	require.NoError(t, r.admin.Create(t.Context(), role))
	require.NoError(t, r.admin.Create(t.Context(), binding))
	t.Cleanup(func() {
		for _, o := range []client.Object{role, binding, &v1alpha1.ProvisionerCapability{ObjectMeta: metav1.ObjectMeta{Name: objectName(r.name)}}} {
			assert.NoError(t, client.IgnoreNotFound(r.admin.Delete(context.Background(), o)))
		}
	})
	c := r.sidecar("", "").client
	require.Eventually(t, func() bool {
		return client.IgnoreNotFound(c.Get(t.Context(), client.ObjectKey{Name: "none"}, &v1alpha1.ProvisionerCapability{})) == nil
	}, 20*time.Second, 10*time.Millisecond)
	return r
}

type tripper func(*http.Request) (*http.Response, error)

func (f tripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (r *rig) sidecar(socket, controller string) *sidecar {
	cfg := rest.CopyConfig(r.user.Config())
	cfg.QPS = -1 // the clock runs fast
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return tripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet {
				r.writes.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	c, err := client.New(cfg, client.Options{Scheme: convert.Scheme()})
	require.NoError(r, err)
	return &sidecar{socket: socket, controller: controller, host: "pod-1", client: c, now: func() time.Time { return r.clock }}
}

func (r *rig) driver(change func(*csitest.Config)) *csitest.Driver {
	cfg := csitest.Full()
	if cfg.Name = r.name; change != nil {
		change(&cfg)
	}
	return csitest.New(r.T, cfg)
}

// minutes gives each sidecar a round in each of n minutes, and returns the number of write requests.
func (r *rig) minutes(n int, sidecars ...*sidecar) int {
	before := r.writes.Load()
	for range n {
		r.clock = r.clock.Add(time.Minute)
		for _, s := range sidecars {
			if err := s.round(r.Context()); err != nil {
				require.True(r, s.toldDown, "%v", err)
			}
		}
	}
	return int(r.writes.Load() - before)
}

func (r *rig) pcap() *v1alpha1.ProvisionerCapability {
	var p v1alpha1.ProvisionerCapability
	require.NoError(r, r.admin.Get(r.Context(), client.ObjectKey{Name: objectName(r.name)}, &p))
	return &p
}

func (r *rig) expect(verdict string, features ...string) {
	r.Helper()
	answers := r.pcap().Spec.Answers
	for _, f := range features {
		assert.Equal(r, verdict, answers[f].Answer, "%s: %s", f, answers[f].Reason)
	}
}

func (r *rig) reachable() *metav1.Condition {
	return meta.FindStatusCondition(r.pcap().Status.Conditions, v1alpha1.ConditionReachable)
}

func TestLife(t *testing.T) {
	r := newRig(t)
	r.name = "Example.com/Not Valid"
	d := r.driver(nil)
	s := r.sidecar(d.Endpoint(), "")
	assert.Equal(t, 2, r.minutes(1, s))
	assert.Equal(t, v1alpha1.PluginInfo{Name: r.name, Version: "1"}, r.pcap().Spec.PluginInfo)
	assert.Equal(t, "ONLINE", r.pcap().Spec.Features.Volume.ExpandMode)
	r.expect("yes", "clone", "stage")

	s = r.sidecar(d.Endpoint(), "")
	assert.Zero(t, r.minutes(9, s), "not even after the sidecar's restart")
	assert.Equal(t, 1, r.minutes(1, s), "the heartbeat")
	assert.WithinDuration(t, r.clock, r.pcap().Status.LastReached.Time, 0)

	require.NoError(t, d.RestartWith(func(c *csitest.Config) { c.Clone, c.MultiWriter = false, false }))
	assert.Equal(t, 1, r.minutes(2, s))
	r.expect("no", "clone")
	r.expect("unknown", "ReadWriteOncePod")

	d.Stop()
	known, reached := r.pcap().Spec, r.clock
	assert.Equal(t, 1, r.minutes(40, s))
	assert.Equal(t, known, r.pcap().Spec)
	assert.WithinDuration(t, reached, r.pcap().Status.LastReached.Time, 0)
	assert.Equal(t, metav1.ConditionFalse, r.reachable().Status)
	assert.Regexp(t, "on pod-1: .*no such file", r.reachable().Message)

	require.NoError(t, d.Restart())
	assert.Equal(t, 1, r.minutes(2, s))
	assert.Equal(t, metav1.ConditionTrue, r.reachable().Status)

	require.NoError(t, r.admin.Delete(t.Context(), r.pcap()))
	assert.Equal(t, 2, r.minutes(2, s))
	assert.Equal(t, known, r.pcap().Spec)
}

func TestTwoSockets(t *testing.T) {
	r := newRig(t)
	d := r.driver(func(c *csitest.Config) { c.Split = true })
	r.minutes(1, r.sidecar(d.Endpoint(), filepath.Join(t.TempDir(), "absent")))
	r.expect("yes", "stage")
	r.expect("unknown", "clone")
	assert.Regexp(t, "absent.*no such file", r.reachable().Message)

	r.minutes(1, r.sidecar(d.Endpoint(), d.ControllerEndpoint()))
	r.expect("yes", "stage", "clone")
	assert.Equal(t, metav1.ConditionTrue, r.reachable().Status)
}

func TestNodeOnly(t *testing.T) {
	r := newRig(t)
	d := csitest.New(t, csitest.Config{Name: r.name, NodeOnly: true, Stage: true})
	r.minutes(1, r.sidecar(d.Endpoint(), ""))
	r.expect("yes", "stage")
	r.expect("no", "create", "expand")
}

func TestManySidecars(t *testing.T) {
	for name, node := range map[string]csitest.Config{
		"split":                 {Split: true, Stage: true, NodeExpand: true},
		"denies its controller": {NodeOnly: true, Stage: true, NodeExpand: true},
	} {
		for first, order := range map[string][]int{"node": {0, 1, 2}, "controller": {2, 1, 0}} {
			t.Run(name+", first "+first, func(t *testing.T) {
				r := newRig(t)
				node.Name = r.name
				a, b := csitest.New(t, node), csitest.New(t, node)
				c := r.driver(func(c *csitest.Config) { c.Split, c.Expansion = true, csitest.ExpandOffline })
				var all []*sidecar
				for _, i := range order {
					all = append(all, r.sidecar([]string{a.Endpoint(), b.Endpoint(), c.ControllerEndpoint()}[i], ""))
				}
				assert.Equal(t, 3, r.minutes(1, all...))
				assert.Equal(t, 2, r.minutes(20, all...), "they share the heartbeat")
				r.expect("yes", "stage", "clone", "topology", "ReadWriteOncePod")
				r.expect("no", "stats", "expand-online")

				a.Stop()
				assert.Equal(t, 2, r.minutes(2, all...), "one says down, and another takes it back")
				assert.Equal(t, 2, r.minutes(20, all...))
				assert.Equal(t, metav1.ConditionTrue, r.reachable().Status)
			})
		}
	}
}

func TestDisagreement(t *testing.T) {
	r := newRig(t)
	old := r.sidecar(r.driver(nil).Endpoint(), "")
	upgraded := r.sidecar(r.driver(func(c *csitest.Config) { c.Clone = false }).Endpoint(), "")
	r.minutes(1, upgraded, old)
	assert.Zero(t, r.minutes(9, upgraded, old))
	r.expect("yes", "clone")
	r.minutes(1, upgraded)
	r.expect("no", "clone")
}

func TestHandWritten(t *testing.T) {
	r := newRig(t)
	mine := &v1alpha1.ProvisionerCapability{ObjectMeta: metav1.ObjectMeta{Name: r.name}}
	require.NoError(t, r.admin.Create(t.Context(), mine))
	d := r.driver(nil)
	s := r.sidecar(d.Endpoint(), "")

	var logs []string
	var pauses []time.Duration
	ctx, cancel := context.WithCancel(ctrl.LoggerInto(t.Context(), funcr.New(func(_, line string) { logs = append(logs, line) }, funcr.Options{})))
	defer cancel()
	s.run(ctx, func(pause time.Duration) <-chan time.Time {
		if pauses = append(pauses, pause); len(pauses) == 8 {
			cancel()
		}
		return time.After(0)
	})
	require.Len(t, logs, 1)
	assert.Contains(t, logs[0], "is hand-written")
	for i, pause := range pauses {
		assert.InEpsilon(t, min(time.Second<<i, time.Minute)*11/10, pause, 0.1, "an error slows it down")
	}
	d.Stop()
	require.ErrorContains(t, s.round(t.Context()), "is hand-written")
	assert.Zero(t, r.writes.Load())
}

func TestCommand(t *testing.T) {
	execute := func(ctx context.Context, args ...string) error {
		cmd := Command()
		cmd.SetArgs(append([]string{}, args...))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		return cmd.ExecuteContext(ctx)
	}
	r := newRig(t)
	kubeconfig, err := r.user.KubeConfig()
	require.NoError(t, err)
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "config"))
	require.NoError(t, os.WriteFile(os.Getenv("KUBECONFIG"), kubeconfig, 0o600))
	d := r.driver(nil)
	require.ErrorContains(t, execute(t.Context()), "--socket is missing")
	require.ErrorContains(t, execute(t.Context(), "--socket="+d.Endpoint(), "--controller-socket=c.sock"), "not a UNIX socket")

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- execute(ctx, "--socket="+d.Endpoint()) }()
	assert.Eventually(t, func() bool {
		var p v1alpha1.ProvisionerCapability
		return r.admin.Get(ctx, client.ObjectKey{Name: r.name}, &p) == nil && p.Status.LastReached != nil
	}, 20*time.Second, 10*time.Millisecond)
	cancel()
	require.NoError(t, <-done)
}

func TestObjectName(t *testing.T) {
	assert.Equal(t, "ebs.csi.aws.com", objectName("ebs.csi.aws.com"))
	seen := map[string]bool{}
	for _, driver := range []string{"a-b", "a/b", "a_b", "A-b", objectName("a/b"), "-", "é", "a..b", strings.Repeat("a/", 150), strings.Repeat("a", 300)} {
		name := objectName(driver)
		assert.Empty(t, validation.IsDNS1123Subdomain(name), name)
		assert.False(t, seen[name], name)
		seen[name] = true
	}
}

func TestWordyDriver(t *testing.T) {
	r := newRig(t)
	long := strings.Repeat("€", 5000)
	offer := &capability.Provisioner{Name: r.name, Version: long,
		Features: map[capability.Feature]capability.Answer{capability.Stage: {Verdict: capability.Unknown, Reason: long}}}
	s := r.sidecar("", "")
	s.driver, s.reached = r.name, r.clock
	require.NoError(t, s.publish(t.Context(), offer, nil))
	r.clock = r.clock.Add(time.Minute)
	s.told = nil
	require.NoError(t, s.publish(t.Context(), offer, nil))
	assert.EqualValues(t, 2, r.writes.Load())
}
