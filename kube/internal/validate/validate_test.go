package validate

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/volkit/volkit/capability"
)

// claims has, in the namespace "ns", a claim for each class and of its name.
type claims struct{ client.Reader }

func (claims) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if key.Namespace != "ns" || key.Name == "missing" {
		return fmt.Errorf("%s not found", key)
	}
	into.(*corev1.PersistentVolumeClaim).Spec.StorageClassName = &key.Name
	return nil
}

// catalog has a class for each verdict, one that grows only offline, one whose driver is absent, and a static one.
func catalog(t *testing.T) *capability.Catalog {
	classes := capability.Classes{Storage: []capability.StorageClass{
		{Name: "absent", Provisioner: "absent", AllowVolumeExpansion: true},
		{Name: "static", Provisioner: "kubernetes.io/no-provisioner"},
	}}
	for name, verdict := range map[string]capability.Verdict{"able": capability.Yes, "offline": capability.Yes, "unable": capability.No} {
		answers := map[capability.Feature]capability.Answer{}
		for _, f := range capability.Features() {
			answers[f] = capability.Answer{Verdict: verdict, Reason: "so says " + name}
		}
		answers[capability.ReadWriteOnce.Feature()] = capability.Answer{Verdict: capability.Yes}
		if name == "offline" {
			answers[capability.ExpandOnline] = capability.Answer{Verdict: capability.No}
		}
		classes.Provisioners = append(classes.Provisioners, capability.Provisioner{Name: name, Features: answers})
		classes.Snapshots = append(classes.Snapshots, capability.SnapshotClass{Name: name, Driver: name})
		classes.Storage = append(classes.Storage, capability.StorageClass{
			Name: name, Provisioner: name, AllowVolumeExpansion: true,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": fmt.Sprint(name == "unable")},
		})
	}
	c, err := capability.NewCatalog(nil, classes)
	require.NoError(t, err)
	return c
}

func TestHandler(t *testing.T) {
	const (
		clone   = "dataSourceRef: {kind: PersistentVolumeClaim, name: a}"
		restore = "dataSourceRef: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: a}"
		block   = "volumeMode: Block"
	)
	claim := func(class string, fields ...string) string {
		return fmt.Sprintf("spec: {storageClassName: %q, %s}", class, strings.Join(fields, ", "))
	}
	sized := func(class, size string) string { return claim(class, "resources: {requests: {storage: "+size+"}}") }
	snapshot := func(claim, class string) string {
		return fmt.Sprintf("spec: {volumeSnapshotClassName: %q, source: {persistentVolumeClaimName: %q}}", class, claim)
	}
	handler := Handler(catalog(t), claims{})
	for name, c := range map[string]struct {
		snapshot         bool
		old, object      string
		refusal, warning string
	}{
		"all is well":           {object: claim("able", clone, block, "accessModes: [ReadWriteMany]")},
		"clone":                 {object: claim("unable", clone), refusal: "clone: no: .*so says unable"},
		"restore":               {object: claim("unable", restore), refusal: "restore: no"},
		"block":                 {object: claim("unable", block), refusal: "block: no"},
		"a later access mode":   {object: claim("unable", "accessModes: [ReadWriteOnce, ReadWriteMany]"), refusal: "^ReadWriteMany: no"},
		"every reason at once":  {object: claim("unable", block, clone), refusal: "block: no.*; clone: no"},
		"class by annotation":   {object: "metadata: {annotations: {volume.beta.kubernetes.io/storage-class: unable}}\n" + claim("able", block), refusal: "block: no"},
		"populator":             {object: claim("unable", "dataSourceRef: {apiGroup: example.com, kind: VolumeSnapshot, name: a}"), warning: "^create: no"},
		"absent driver":         {object: claim("absent", clone), warning: "clone: unknown"},
		"unknown class":         {object: claim("nope", clone), warning: "not checked: .*nope"},
		"empty class":           {object: claim("", block)},
		"unset class":           {object: "spec: {volumeMode: Block}"},
		"named volume":          {object: claim("unable", "volumeName: pv", restore)},
		"selected volume":       {object: claim("static", "selector: {matchLabels: {a: b}}")},
		"any existing volume":   {object: claim("static"), warning: "create: no"},
		"undecodable":           {object: "spec: 7", warning: "not checked"},
		"growth":                {old: sized("unable", "1Gi"), object: sized("unable", "2Gi"), refusal: "^expand: no"},
		"allowed growth":        {old: sized("able", "1Gi"), object: sized("able", "2Gi")},
		"offline growth":        {old: sized("offline", "1Gi"), object: sized("offline", "2Gi"), warning: "^expand-online: no"},
		"unknown growth":        {old: sized("absent", "1Gi"), object: sized("absent", "2Gi"), warning: "expand: unknown"},
		"same size respelled":   {old: sized("unable", "1Gi"), object: sized("unable", "1024Mi")},
		"growth taken back":     {old: sized("unable", "9Gi"), object: sized("unable", "2Gi")},
		"within its capacity":   {old: sized("unable", "1Gi") + "\nstatus: {capacity: {storage: 2Gi}}", object: sized("unable", "2Gi")},
		"unrelated update":      {old: claim("unable", block, clone), object: claim("unable", block, clone, "volumeName: pv")},
		"deletion":              {old: claim("unable", block)},
		"snapshot":              {snapshot: true, object: snapshot("unable", ""), refusal: "snapshot: no: .*so says unable"},
		"allowed snapshot":      {snapshot: true, object: snapshot("able", "able")},
		"foreign class":         {snapshot: true, object: snapshot("able", "offline"), warning: "not checked: .*offline"},
		"missing source":        {snapshot: true, object: snapshot("missing", ""), warning: "ns/missing not found"},
		"adopted snapshot":      {snapshot: true, object: "spec: {source: {volumeSnapshotContentName: a}}"},
		"update of a snapshot":  {snapshot: true, old: snapshot("unable", ""), object: snapshot("unable", "unable")},
		"deletion of snapshots": {snapshot: true, old: snapshot("unable", "")},
	} {
		t.Run(name, func(t *testing.T) {
			req := admissionv1.AdmissionRequest{Kind: metav1.GroupVersionKind{Kind: "PersistentVolumeClaim"}, Namespace: "ns", Operation: admissionv1.Update}
			if c.snapshot {
				req.Kind = metav1.GroupVersionKind{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot"}
			}
			if c.old == "" {
				req.Operation = admissionv1.Create
			} else if c.object == "" {
				req.Operation = admissionv1.Delete
			}
			var err error
			req.Object.Raw, err = yaml.YAMLToJSON([]byte(c.object))
			require.NoError(t, err)
			req.OldObject.Raw, err = yaml.YAMLToJSON([]byte(c.old))
			require.NoError(t, err)

			got := handler.Handle(t.Context(), admission.Request{AdmissionRequest: req})
			assert.Equal(t, c.refusal == "", got.Allowed, got.Result.Message)
			assert.Regexp(t, c.refusal, got.Result.Message)
			assert.Equal(t, c.warning == "", len(got.Warnings) == 0, got.Warnings)
			assert.Regexp(t, c.warning, strings.Join(got.Warnings, "\n"))
		})
	}
}
