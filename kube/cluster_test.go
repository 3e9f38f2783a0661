package kube_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/testenv"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func admin(t *testing.T) client.Client {
	c, err := client.New(testenv.Start(t), client.Options{Scheme: convert.Scheme()})
	require.NoError(t, err)
	return c
}

// apply creates an object, leaves in o what the server made of it, and returns what package manifest makes of the text.
func apply(t *testing.T, o client.Object, text string) *manifest.Set {
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), o))
	require.NoError(t, admin(t).Create(t.Context(), o))
	t.Cleanup(func() { assert.NoError(t, client.IgnoreNotFound(admin(t).Delete(context.Background(), o))) })
	set, err := manifest.Parse(manifest.File{Name: "test", Data: []byte(text)})
	require.NoError(t, err)
	return set
}

func TestCatalog(t *testing.T) {
	var class storagev1.StorageClass
	want := apply(t, &class, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: a.example.com
parameters: {tier: gold}
mountOptions: [noatime]
reclaimPolicy: Retain
allowVolumeExpansion: true
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [b, a]}]}]`).Classes.Storage[0]
	want.Created = class.CreationTimestamp.UTC()

	catalog, err := kube.NewCatalog(t.Context(), testenv.Start(t))
	require.NoError(t, err)
	got, err := catalog.StorageClass("")
	require.NoError(t, err, "it is synced on return")
	assert.Equal(t, want, got)
	answer, err := catalog.Can(t.Context(), "fast", capability.Clone)
	require.NoError(t, err)
	assert.ErrorIs(t, answer.Err(), capability.ErrUnreachable)

	gold := apply(t, &storagev1.VolumeAttributesClass{},
		`{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: gold}, driverName: a.example.com, parameters: {iops: "9"}}`)
	require.NoError(t, admin(t).Delete(t.Context(), &class))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		got, _ := catalog.AttributesClass("gold", "a.example.com")
		assert.Equal(t, gold.Classes.Attributes[0], got)
		_, err := catalog.StorageClass("fast")
		assert.ErrorIs(t, err, capability.ErrUnknownClass)
	}, time.Minute, 10*time.Millisecond)
}

func TestMissingRightsAreAnError(t *testing.T) {
	config := testenv.Start(t)
	config.Impersonate.UserName = "nobody"
	_, err := kube.NewCatalog(t.Context(), config)
	assert.True(t, apierrors.IsForbidden(err), err)

	secrets, err := kube.NewSecretResolver(config)
	require.NoError(t, err)
	_, err = secrets.Resolve(t.Context(), volume.SecretRef{Name: "login"})
	assert.True(t, apierrors.IsForbidden(err), err)
}

func TestSecretResolver(t *testing.T) {
	secrets, err := kube.NewSecretResolver(testenv.Start(t))
	require.NoError(t, err)
	ref := volume.SecretRef{Name: "login"}
	_, err = secrets.Resolve(t.Context(), ref)
	require.ErrorIs(t, err, volume.ErrNotFound)
	assert.ErrorContains(t, err, "default/login")

	var secret corev1.Secret
	apply(t, &secret, `{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: default}}`)
	for _, password := range []string{"first", "rotated\x00\xff"} {
		secret.Data = map[string][]byte{"password": []byte(password)}
		require.NoError(t, admin(t).Update(t.Context(), &secret))
		got, err := secrets.Resolve(t.Context(), ref)
		require.NoError(t, err)
		assert.Equal(t, volume.Secret{"password": password}, got)
	}
}

func TestVolumeSpecAgreesWithManifest(t *testing.T) {
	for name, source := range map[string]string{
		"csi": `csi: {driver: a.example.com, volumeHandle: "007", fsType: xfs, volumeAttributes: {odd: "<a\u0085b\x7f\u2028 😀>"},
			nodeStageSecretRef: {name: login, namespace: storage}}, mountOptions: [noatime], storageClassName: fast`,
		"nfs":      `nfs: {server: files.example.com, path: /export, readOnly: true}`,
		"hostpath": `hostPath: {path: /srv}`,
		"local": `local: {path: /dev/sdz}, volumeMode: Block,
			nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a, b]}]}]}}`,
	} {
		var pv corev1.PersistentVolume
		want, err := apply(t, &pv, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
			spec: {capacity: {storage: 1.5Gi}, accessModes: [ReadOnlyMany, ReadWriteOnce], %s}}`, name, source)).Spec(name)
		require.NoError(t, err)
		got, err := kube.VolumeSpec(&pv)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestVolumeSpecErrors(t *testing.T) {
	for _, pv := range []*corev1.PersistentVolume{nil, {}} {
		_, err := kube.VolumeSpec(pv)
		assert.ErrorIs(t, err, volume.ErrInvalid)
	}
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "old"}}
	pv.Spec.ISCSI = &corev1.ISCSIPersistentVolumeSource{}
	_, err := kube.VolumeSpec(pv)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, `: PersistentVolume "old": spec.iscsi`)
	assert.NotContains(t, err.Error(), ":1")
}
