package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/csi/csitest"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/testenv"
)

const deploy = "../../deploy"

func shipped(t *testing.T) []*unstructured.Unstructured {
	return append(render(t, deploy), render(t, deploy+"/image-driver")...)
}

func TestWholeWay(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	c.apply(shipped(t))
	claim := func(fields string) *unstructured.Unstructured {
		return parse(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {generateName: claim, namespace: default},
			spec: {storageClassName: volkit-image, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, `+fields+`}}`)
	}
	clone := claim("dataSource: {kind: PersistentVolumeClaim, name: source}")
	restore := claim("dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: source}")
	try := func(o *unstructured.Unstructured) error { return c.Create(ctx, o.DeepCopy(), client.DryRunAll) }
	patch := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "volkit-image"}}
	answer := func(feature, verdict string) string {
		t.Helper()
		var sccap v1alpha1.StorageClassCapability
		eventually(t, func(t *assert.CollectT) {
			require.NoError(t, c.Get(ctx, client.ObjectKeyFromObject(class), &sccap))
			require.Equal(t, verdict, sccap.Spec.Answers[feature].Answer, sccap.Spec.Answers[feature].Reason)
		})
		return sccap.Spec.Answers[feature].Reason
	}
	refused := func(o *unstructured.Unstructured, reason string) {
		t.Helper()
		eventually(t, func(t *assert.CollectT) { require.ErrorContains(t, try(o), reason) })
	}

	t.Log("the programs start, with no snapshot CRDs")
	webhookPod := c.pod("Deployment", "volkit-system", "volkit-webhook")
	webhook := c.run(webhookPod, map[string]string{"tls": c.serving.LocalServingCertDir})
	controller := c.run(c.pod("Deployment", "volkit-system", "volkit-controller"), nil)
	serves(t, controller.ports["metrics"]+"/metrics")
	readsOnly(t, c.kubeconfig(webhookPod))

	t.Log("unknown is a warning, and an event on the class")
	warning := "clone: unknown: " + answer("clone", "unknown")
	eventually(t, func(t *assert.CollectT) {
		require.NoError(t, try(clone))
		_, warned := c.warnings.Load(warning)
		require.True(t, warned, warning)
		var events corev1.EventList
		require.NoError(t, c.List(ctx, &events, client.MatchingFields{"involvedObject.name": class.Name}))
		require.NotEmpty(t, events.Items)
	})
	require.NoError(t, c.Get(ctx, client.ObjectKey{Namespace: "volkit-system", Name: "volkit-controller"}, &coordinationv1.Lease{}))

	t.Log("the driver's Pod gets the sidecar, which publishes")
	pod := c.pod("DaemonSet", "volkit-image", "volkit-image")
	injected := pod.Spec.Containers[len(pod.Spec.Containers)-1]
	require.Equal(t, "volkit-sidecar", injected.Name)
	require.Equal(t, webhookPod.Spec.Containers[0].Image, injected.Image)
	driver, sockets := csitest.New(t, csitest.Config{Name: "image.volkit", Create: true, Clone: true}), t.TempDir()
	require.NoError(t, os.Symlink(strings.TrimPrefix(driver.Endpoint(), "unix://"), filepath.Join(sockets, "csi.sock")))
	c.run(pod, map[string]string{"socket": sockets})
	answer("clone", "yes")
	refused(restore, answer("restore", "no"))
	require.NoError(t, try(clone))

	t.Log("changing the class changes the answer")
	require.NoError(t, c.Patch(ctx, class, patch(`{"metadata": {"annotations": {"storageclass.kubesphere.io/allow-clone": "false"}}}`)))
	refused(clone, answer("clone", "no"))
	require.NoError(t, c.Patch(ctx, class, patch(`{"metadata": {"annotations": null}, "allowVolumeExpansion": true}`)))
	answer("clone", "yes")
	eventually(t, func(t *assert.CollectT) { require.NoError(t, try(clone)) })

	t.Log("growth and snapshots are refused")
	bound := claim("")
	require.NoError(t, c.Create(ctx, bound))
	require.NoError(t, c.Status().Patch(ctx, bound, patch(`{"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}}`)))
	reason := answer("expand", "no")
	require.ErrorContains(t, c.Patch(ctx, bound, patch(`{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}`)), reason)
	testenv.InstallSnapshotCRDs(t)
	refused(parse(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: s, namespace: default},
		spec: {source: {persistentVolumeClaimName: `+bound.GetName()+`}}}`), answer("snapshot", "no"))

	t.Log("a claim that would now be refused can still be changed and deleted")
	require.NoError(t, c.Patch(ctx, class, patch(`{"metadata": {"annotations": {"storageclass.kubesphere.io/supported-access-modes": "[\"ReadWriteOncePod\"]"}}}`)))
	refused(claim(""), answer("ReadWriteOnce", "no"))
	require.NoError(t, c.Patch(ctx, bound, patch(`{"metadata": {"labels": {"a": "b"}}}`)))
	require.NoError(t, c.Delete(ctx, bound))

	t.Log("a hand-written entry counts, and the controller clears up after a class")
	entry := parse(t, `{apiVersion: storage.volkit.dev/v1alpha1, kind: ProvisionerCapability, metadata: {name: filer},
		spec: {pluginInfo: {name: example.com/filer}, answers: {block: {answer: "no", reason: it serves only files}}}}`)
	require.NoError(t, c.Create(ctx, entry))
	other := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Provisioner: "example.com/filer"}
	require.NoError(t, c.Create(ctx, other))
	find := func() error { return c.Get(ctx, client.ObjectKeyFromObject(other), &v1alpha1.StorageClassCapability{}) }
	eventually(t, func(t *assert.CollectT) {
		require.NoError(t, find())
		require.NoError(t, c.Get(ctx, client.ObjectKeyFromObject(entry), entry))
		require.Contains(t, entry.Object, "status")
	})
	device := claim("volumeMode: Block")
	require.NoError(t, unstructured.SetNestedField(device.Object, other.Name, "spec", "storageClassName"))
	refused(device, "it serves only files")
	require.NoError(t, c.Delete(ctx, other))
	eventually(t, func(t *assert.CollectT) { require.ErrorContains(t, find(), "not found") })

	t.Log("with the webhook down, claims and Pods go through")
	webhook.stop()
	require.NoError(t, try(restore))
	assert.Len(t, c.pod("DaemonSet", "volkit-image", "volkit-image").Spec.Containers, len(pod.Spec.Containers)-1)
}

// readsOnly asks the API server for all that an account may do.
func readsOnly(t *testing.T, kubeconfig string) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)
	account, err := client.New(config, client.Options{})
	require.NoError(t, err)
	for _, namespace := range []string{"default", "volkit-system"} {
		review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
		require.NoError(t, account.Create(t.Context(), review))
		require.NotEmpty(t, review.Status.ResourceRules)
		for _, rule := range review.Status.ResourceRules {
			assert.NotContains(t, rule.Resources, "secrets")
			if !strings.HasPrefix(rule.Resources[0], "selfsubject") { // as everyone may
				assert.Subset(t, []string{"get", "list", "watch"}, rule.Verbs, rule.Resources)
			}
		}
	}
	assert.ErrorContains(t, account.Create(t.Context(), &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "x"}, Provisioner: "x"}), "forbidden")
}

func TestProvisionerMayReadWhatItRestores(t *testing.T) {
	c := newCluster(t)
	c.apply(render(t, deploy+"/image-driver"))
	for _, resource := range []string{"volumesnapshots", "volumesnapshotcontents"} {
		for verb, want := range map[string]bool{"get": true, "list": true, "delete": false} {
			eventually(t, func(t *assert.CollectT) {
				review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
					User:               "system:serviceaccount:volkit-image:volkit-image",
					ResourceAttributes: &authorizationv1.ResourceAttributes{Group: "snapshot.storage.k8s.io", Resource: resource, Verb: verb},
				}}
				require.NoError(t, c.Create(c.t.Context(), review))
				require.Equal(t, want, review.Status.Allowed, "%s %s", verb, resource)
			})
		}
	}
}

func TestRolesHoldNoWildcard(t *testing.T) {
	roles := slices.DeleteFunc(shipped(t), func(o *unstructured.Unstructured) bool { return !strings.HasSuffix(o.GetKind(), "Role") })
	require.NotEmpty(t, roles)
	for _, role := range roles {
		assert.NotEmpty(t, role.Object["rules"], role.GetName())
		assert.NotContains(t, fmt.Sprint(role.Object["rules"]), "*", role.GetName())
	}
}

func TestOverlayChangesTheSidecarsImageToo(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "base"), os.DirFS(deploy)))
	overlay := "{resources: [base], images: [{name: localhost/volkit-kube, newName: example.com/volkit-kube, newTag: v1}]}"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o600))
	var all string
	for _, o := range render(t, dir) {
		all += fmt.Sprint(o.Object)
	}
	assert.Equal(t, 3, strings.Count(all, "example.com/volkit-kube:v1"))
	assert.NotContains(t, all, "localhost/")
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"webhook": "give --sidecar-image",
		"webhook --sidecar-image=x --address=9443":        "is not [HOST]:PORT",
		"webhook --sidecar-image=x --address=127.0.0.1:0": "is not [HOST]:PORT",
		"controller extra": `unknown command "extra"`,
	} {
		out, err := program(filepath.Join(t.TempDir(), "none"), strings.Fields(args)...).CombinedOutput()
		assert.Error(t, err, args)
		assert.Contains(t, string(out), want)
	}
}
