package controller_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/controller"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience, tick = time.Minute, 20 * time.Millisecond

type (
	pcap  = v1alpha1.ProvisionerCapability
	sccap = v1alpha1.StorageClassCapability
)

// cluster is an administrator's hold on the server. It is emptied when the test ends.
type cluster struct {
	client.WithWatch
	t       testing.TB
	writes  atomic.Int64 // the controller's requests to change anything but events
	events  atomic.Int64
	repeats atomic.Int64 // the writes that created something again, before the controller's cache had it
}

func newCluster(t testing.TB) *cluster {
	config := testenv.Start(t)
	config.QPS = -1
	admin, err := client.NewWithWatch(config, client.Options{Scheme: convert.Scheme()})
	require.NoError(t, err)
	c := &cluster{WithWatch: admin, t: t}
	t.Cleanup(c.empty)
	return c
}

func (c *cluster) empty() {
	for _, kind := range []client.Object{&storagev1.StorageClass{}, &pcap{}, &sccap{}} {
		assert.NoError(c.t, c.DeleteAllOf(context.Background(), kind))
	}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// grant gives a user the rights that the package comment lists, and no others.
func (c *cluster) grant(user string) {
	rule := func(group, resources, verbs string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
	}
	role := &rbacv1.ClusterRole{ObjectMeta: named(user), Rules: []rbacv1.PolicyRule{
		rule("storage.k8s.io", "storageclasses volumeattributesclasses", "list watch"),
		rule("snapshot.storage.k8s.io", "volumesnapshotclasses", "list watch"),
		rule("groupsnapshot.storage.k8s.io", "volumegroupsnapshotclasses", "list watch"),
		rule("storage.volkit.dev", "provisionercapabilities", "list watch delete"),
		rule("storage.volkit.dev", "provisionercapabilities/status", "update"),
		rule("storage.volkit.dev", "storageclasscapabilities", "list watch create update delete"),
		rule("events.k8s.io", "events", "create patch"),
	}}
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: named(user),
		RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}}}
	for _, o := range []client.Object{role, binding} {
		require.NoError(c.t, client.IgnoreAlreadyExists(c.Create(c.t.Context(), o)))
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// run starts the controller, under its own rights.
func (c *cluster) run() (stop func()) {
	c.grant("controller")
	config := testenv.Start(c.t)
	config.QPS, config.Impersonate = -1, rest.ImpersonationConfig{UserName: "controller"}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.Contains(r.URL.Path, "/events") {
				c.events.Add(1)
			} else if r.Method != http.MethodGet {
				c.writes.Add(1)
			}
			response, err := next.RoundTrip(r)
			if err == nil && r.Method == http.MethodPost && response.StatusCode == http.StatusConflict {
				c.repeats.Add(1)
			}
			return response, err
		})
	})
	mgr, err := ctrl.NewManager(config, ctrl.Options{Scheme: convert.Scheme(), Metrics: server.Options{BindAddress: "0"}})
	require.NoError(c.t, err)
	ctx, cancel := context.WithCancel(c.t.Context())
	// The grant takes a moment to reach the authoriser.
	c.eventually(func(t *assert.CollectT) { assert.NoError(t, controller.Setup(ctx, mgr)) })
	done := make(chan error)
	go func() { done <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(c.t, <-done)
	})
	c.t.Cleanup(stop)
	return stop
}

func (c *cluster) eventually(check func(*assert.CollectT)) {
	c.t.Helper()
	require.EventuallyWithT(c.t, check, patience, tick)
}

func (c *cluster) add(o client.Object) {
	c.t.Helper()
	require.NoError(c.t, c.Create(c.t.Context(), o))
}

func (c *cluster) drop(o client.Object) {
	c.t.Helper()
	require.NoError(c.t, c.Delete(c.t.Context(), o))
}

func (c *cluster) patch(o client.Object, merge string) {
	c.t.Helper()
	require.NoError(c.t, c.Patch(c.t.Context(), o, client.RawPatch("application/merge-patch+json", []byte(merge))))
}

func (c *cluster) class(name, provisioner string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{ObjectMeta: named(name), Provisioner: provisioner}
	c.add(class)
	return class
}

// probed plays a sidecar whose driver offers everything.
func (c *cluster) probed(driver string, reached time.Time) *pcap {
	all := map[capability.Feature]capability.Answer{}
	for _, f := range capability.Features() {
		all[f] = capability.Answer{Verdict: capability.Yes}
	}
	p := &pcap{ObjectMeta: metav1.ObjectMeta{Name: driver, Labels: map[string]string{v1alpha1.LabelProbed: "true"}}}
	p.Spec.Features, p.Spec.Answers = convert.Answers(all)
	c.add(p)
	c.heartbeat(p, reached, metav1.ConditionTrue, "")
	return p
}

func (c *cluster) heartbeat(p *pcap, reached time.Time, status metav1.ConditionStatus, message string) {
	before := &pcap{ObjectMeta: p.ObjectMeta, Spec: p.Spec}
	p.Status.LastReached = &metav1.Time{Time: reached}
	meta.SetStatusCondition(&p.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReachable, Status: status, Reason: "Test", Message: message})
	require.NoError(c.t, c.Status().Patch(c.t.Context(), p, client.MergeFrom(before)))
}

func (c *cluster) answers(class string, f capability.Feature, verdict capability.Verdict, reason string) *sccap {
	c.t.Helper()
	got := &sccap{}
	c.eventually(func(t *assert.CollectT) {
		require.NoError(t, c.Get(c.t.Context(), client.ObjectKey{Name: class}, got))
		assert.EqualValues(t, verdict, got.Spec.Answers[string(f)].Answer)
		assert.Contains(t, got.Spec.Answers[string(f)].Reason, reason)
	})
	return got
}

func (c *cluster) condition(name, kind string, status metav1.ConditionStatus, message string) *pcap {
	c.t.Helper()
	got := &pcap{}
	c.eventually(func(t *assert.CollectT) {
		require.NoError(t, c.Get(c.t.Context(), client.ObjectKey{Name: name}, got))
		found := meta.FindStatusCondition(got.Status.Conditions, kind)
		require.NotNil(t, found)
		assert.Equal(t, status, found.Status)
		assert.Contains(t, found.Message, message)
	})
	return got
}

func (c *cluster) warned(o client.Object, reason, message string) {
	c.t.Helper()
	c.eventually(func(t *assert.CollectT) {
		var events eventsv1.EventList
		require.NoError(t, c.List(c.t.Context(), &events, client.MatchingFields{"regarding.uid": string(o.GetUID()), "reason": reason}))
		require.NotEmpty(t, events.Items)
		assert.Contains(t, events.Items[0].Note, message)
	})
}

func (c *cluster) gone(o client.Object) {
	c.t.Helper()
	c.eventually(func(t *assert.CollectT) {
		assert.True(t, apierrors.IsNotFound(c.Get(c.t.Context(), client.ObjectKeyFromObject(o), o)))
	})
}
