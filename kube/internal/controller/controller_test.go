package controller_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/testenv"
)

const yes, no, unknown = capability.Yes, capability.No, capability.Unknown

func TestFollowsAClass(t *testing.T) {
	c := newCluster(t)
	orphan := &sccap{ObjectMeta: named("orphan"), Spec: v1alpha1.StorageClassCapabilitySpec{Provisioner: "x"}}
	c.add(orphan)
	c.probed("a.example.com", time.Now())
	stop := c.run()
	c.gone(orphan)

	class := c.class("fast", "a.example.com")
	got := c.answers("fast", capability.Expand, no, "set allowVolumeExpansion: true")
	assert.True(t, metav1.IsControlledBy(got, class))
	assert.Len(t, got.Spec.Answers, len(capability.Features()))
	assert.Equal(t, "a.example.com", got.Spec.Provisioner)

	c.patch(class, `{"allowVolumeExpansion": true}`)
	got = c.answers("fast", capability.Expand, yes, "")
	assert.Equal(t, "ONLINE", got.Spec.Features.Volume.ExpandMode)

	c.patch(got, `{"metadata": {"ownerReferences": null, "labels": {"mine": "kept"}}, "spec": {"answers": {"expand": {"answer": "no"}}}}`)
	got = c.answers("fast", capability.Expand, yes, "")
	assert.True(t, metav1.IsControlledBy(got, class))
	assert.Equal(t, "kept", got.Labels["mine"])
	c.drop(got)
	c.answers("fast", capability.Expand, yes, "")

	stop()
	c.drop(class)
	class = c.class("fast", "a.example.com")
	c.run()
	assert.True(t, metav1.IsControlledBy(c.answers("fast", capability.Expand, no, ""), class), "the owner is the new class")
	c.drop(class)
	c.gone(got)
}

func TestFollowsADriver(t *testing.T) {
	c := newCluster(t)
	c.run()
	class := c.class("fast", "a.example.com")
	assert.Nil(t, c.answers("fast", capability.Clone, unknown, "no sidecar has published").Spec.Features.Volume.Clone)
	c.warned(class, "DriverUnreachable", `"a.example.com"`)

	p := c.probed("a.example.com", time.Now())
	c.answers("fast", capability.Clone, yes, "")
	c.heartbeat(p, time.Now(), metav1.ConditionFalse, "refused "+strings.Repeat("é", 5000))
	assert.True(t, c.answers("fast", capability.Clone, unknown, "refused").Spec.Answers["clone"].Unreachable)
	c.heartbeat(p, time.Now(), metav1.ConditionTrue, "")
	c.answers("fast", capability.Clone, yes, "")

	// From here on only time passes.
	c.heartbeat(p, time.Now().Add(2*time.Second-convert.StaleAfter), metav1.ConditionTrue, "")
	c.answers("fast", capability.Clone, unknown, "no sidecar has reached it since")
	c.condition(p.Name, v1alpha1.ConditionReachable, metav1.ConditionUnknown, "heartbeat has stopped")
	c.heartbeat(p, time.Now().Add(2*time.Second-convert.DeleteAfter), metav1.ConditionTrue, "")
	c.gone(p)
	c.answers("fast", capability.Clone, unknown, "no sidecar has published")
}

func TestSnapshotClassesComeAndGo(t *testing.T) {
	c := newCluster(t)
	c.probed("a.example.com", time.Now())
	c.class("fast", "a.example.com")
	c.run()
	c.answers("fast", capability.Snapshot, no, "add a VolumeSnapshotClass")

	testenv.InstallSnapshotCRDs(t)
	add := func(apiVersion, kind, name, driver string) client.Object {
		u := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "driver": driver}}
		u.SetName(name)
		c.eventually(func(ct *assert.CollectT) { assert.NoError(ct, c.Create(t.Context(), u)) })
		return u
	}
	single := func(name, driver string) client.Object {
		return add("snapshot.storage.k8s.io/v1", "VolumeSnapshotClass", name, driver)
	}
	single("fast", "b.example.com") // a name ties nothing to a class
	c.warned(single("bad", ""), "Invalid", "names no provisioner or driver")
	c.answers("fast", capability.Snapshot, no, "")
	daily := single("daily", "a.example.com")
	c.answers("fast", capability.Snapshot, yes, "")
	c.drop(daily)
	c.answers("fast", capability.Snapshot, no, "")

	add("groupsnapshot.storage.k8s.io/v1beta2", "VolumeGroupSnapshotClass", "all", "a.example.com")
	c.answers("fast", capability.GroupSnapshot, yes, "")
	require.NoError(t, envtest.UninstallCRDs(testenv.Start(t), envtest.CRDInstallOptions{CRDs: testenv.SnapshotCRDs()}))
	c.answers("fast", capability.GroupSnapshot, no, "")
	c.class("later", "a.example.com")
	c.answers("later", capability.Clone, yes, "")
}

func written(name, provisioner, feature, verdict string) *pcap {
	return &pcap{ObjectMeta: named(name), Spec: v1alpha1.ProvisionerCapabilitySpec{
		PluginInfo: v1alpha1.PluginInfo{Name: provisioner}, Answers: map[string]v1alpha1.Answer{feature: {Answer: verdict}},
	}}
}

func TestHandWrittenEntries(t *testing.T) {
	const provisioner, accepted = "rancher.io/local-path", v1alpha1.ConditionAccepted
	c := newCluster(t)
	first, bad := written("first", provisioner, "clone", "no"), written("bad", provisioner, "clonee", "yes")
	c.add(bad)
	c.add(first)
	c.add(written("second", provisioner, "clone", "yes"))
	c.heartbeat(first, time.Now().Add(-2*convert.DeleteAfter), metav1.ConditionTrue, "") // age means nothing here
	c.class("local", provisioner)
	c.run()

	c.answers("local", capability.Clone, no, "hand-written")
	c.condition("bad", accepted, metav1.ConditionFalse, `spec.answers.clonee: unknown field: did you mean "clone"?`)
	c.condition("second", accepted, metav1.ConditionFalse, `"first" already describes`)
	assert.EqualValues(t, 1, c.condition("first", accepted, metav1.ConditionTrue, "").Generation, "the spec is untouched")

	c.drop(first)
	c.condition("second", accepted, metav1.ConditionTrue, "")
	c.patch(bad, `{"spec": {"pluginInfo": {"name": "other"}, "answers": null}}`)
	c.condition("bad", accepted, metav1.ConditionTrue, "")
	c.patch(&pcap{ObjectMeta: named("second")}, `{"spec": {"features": {"volume": {"create": true}}}}`)
	c.answers("local", capability.Clone, yes, "hand-written")
}

func TestFaultsOfAClassAreEvents(t *testing.T) {
	c := newCluster(t)
	c.probed("a.example.com", time.Now())
	c.run()
	class := &storagev1.StorageClass{ObjectMeta: named("bad"), Provisioner: "a.example.com", Parameters: map[string]string{"csi.storage.k8s.io/nonsense": "x"}}
	class.Annotations = map[string]string{"storageclass.kubesphere.io/supported-access-modes": "[RWO"}
	c.add(class)
	c.warned(class, "MalformedAnnotation", "supported-access-modes")
	c.warned(class, "InvalidParameters", "nonsense")
}

func TestNothingIsWrittenWhileNothingChanges(t *testing.T) {
	c := newCluster(t)
	p := c.probed("a.example.com", time.Now())
	c.probed("stale.example.com", time.Now().Add(-time.Hour))
	c.heartbeat(c.probed("loud.example.com", time.Now()), time.Now(), metav1.ConditionFalse, strings.Repeat("€", 5000))
	c.add(written("bad", "x/y", "clonee", "yes"))
	drivers := []string{"a", "stale", "loud", "absent"}
	for _, name := range drivers {
		c.class(name, name+".example.com")
	}
	stop := c.run()
	for _, name := range drivers {
		c.answers(name, capability.Expand, no, "")
	}
	c.condition("bad", v1alpha1.ConditionAccepted, metav1.ConditionFalse, "")
	c.condition("stale.example.com", v1alpha1.ConditionReachable, metav1.ConditionUnknown, "")
	stop()

	// A restart and each heartbeat put every object in the queue. A new class goes in after them, and costs one write.
	c.writes.Store(0)
	c.events.Store(0)
	c.repeats.Store(0)
	stop = c.run()
	for i := range 5 {
		c.heartbeat(p, time.Now().Add(-time.Duration(i+1)*time.Minute), metav1.ConditionTrue, "")
		c.answers(c.class(fmt.Sprint("marker-", i), "a.example.com").Name, capability.Clone, yes, "")
	}
	stop()
	assert.EqualValues(t, 5, c.writes.Load()-c.repeats.Load())
	assert.Zero(t, c.events.Load())
}

// BenchmarkConverge times a controller from its start until every class has its capability.
func BenchmarkConverge(b *testing.B) {
	c := newCluster(b)
	converge := func(n int) time.Duration {
		defer c.empty()
		c.probed("a.example.com", time.Now())
		for i := range n {
			c.class(fmt.Sprint("class-", i), "a.example.com")
		}
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("StorageClassCapabilityList"))
		require.NoError(b, c.List(b.Context(), &list))
		w, err := c.Watch(b.Context(), &list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
		require.NoError(b, err)
		defer w.Stop()
		start := time.Now()
		defer c.run()()
		for range n {
			require.EqualValues(b, "ADDED", (<-w.ResultChan()).Type)
		}
		return time.Since(start)
	}
	converge(10) // warms the server up
	if testing.Short() {
		b.Skip("it runs; -short leaves out the timing, which needs an idle machine")
	}
	var small, large time.Duration
	for b.Loop() {
		small += converge(100)
		large += converge(1000)
	}
	ratio := float64(large) / float64(small)
	b.ReportMetric(small.Seconds()/float64(b.N), "s/100")
	b.ReportMetric(large.Seconds()/float64(b.N), "s/1000")
	b.ReportMetric(ratio, "ratio")
	assert.LessOrEqual(b, ratio, 12.0)
}
