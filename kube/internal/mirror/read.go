package mirror

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
)

// The kinds that callers look up in a View.
const (
	StorageClass = "StorageClass"
	Provisioner  = "ProvisionerCapability"
)

type kind struct {
	name, group, resource string
	versions              []string // the first that the cluster serves is used
	read                  func(*unstructured.Unstructured, *Object) error
}

var kinds = []kind{
	{StorageClass, storagev1.GroupName, "storageclasses", []string{"v1"}, typed(readStorageClass)},
	{"VolumeAttributesClass", storagev1.GroupName, "volumeattributesclasses", []string{"v1", "v1beta1"}, typed(readAttributesClass)},
	{"VolumeSnapshotClass", "snapshot.storage.k8s.io", "volumesnapshotclasses", []string{"v1"},
		typed(func(c *snapshotClass, o *Object) error { o.classes.Snapshots = c.classes(); return nil })},
	{"VolumeGroupSnapshotClass", "groupsnapshot.storage.k8s.io", "volumegroupsnapshotclasses", []string{"v1", "v1beta2", "v1beta1"},
		typed(func(c *snapshotClass, o *Object) error { o.classes.GroupSnapshots = c.classes(); return nil })},
	{Provisioner, v1alpha1.GroupVersion.Group, "provisionercapabilities", []string{v1alpha1.GroupVersion.Version}, typed(readProvisioner)},
}

// Object is what one version of one object adds to the catalog. It never changes.
type Object struct {
	Ref corev1.ObjectReference
	// Fault says why the object is left out, if it is.
	Fault error
	// Capability is set for a ProvisionerCapability.
	Capability *v1alpha1.ProvisionerCapability

	classes capability.Classes
	probed  *capability.Provisioner
}

// object checks u on its own, so that a bad one costs only itself.
func (k kind) object(u *unstructured.Unstructured) *Object {
	o := &Object{Ref: corev1.ObjectReference{
		APIVersion: u.GetAPIVersion(), Kind: k.name, Name: u.GetName(), UID: u.GetUID(), ResourceVersion: u.GetResourceVersion(),
	}}
	if o.Fault = k.read(u, o); o.Fault == nil {
		_, o.Fault = capability.NewCatalog(nil, o.classes)
	}
	return o
}

func typed[T any](read func(*T, *Object) error) func(*unstructured.Unstructured, *Object) error {
	return func(u *unstructured.Unstructured, o *Object) error {
		var t T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &t); err != nil {
			return err
		}
		return read(&t, o)
	}
}

// readStorageClass does without package manifest, which looks for slips: a class that the cluster took is in force as it is.
func readStorageClass(c *storagev1.StorageClass, o *Object) error {
	class := capability.StorageClass{
		Name:                 c.Name,
		Provisioner:          c.Provisioner,
		Parameters:           c.Parameters,
		MountOptions:         c.MountOptions,
		ReclaimPolicy:        capability.Policy(value(c.ReclaimPolicy)),
		AllowVolumeExpansion: value(c.AllowVolumeExpansion),
		VolumeBindingMode:    string(value(c.VolumeBindingMode)),
		Annotations:          c.Annotations,
		Created:              c.CreationTimestamp.UTC(),
	}
	for _, term := range c.AllowedTopologies {
		allowed := map[string][]string{}
		for _, e := range term.MatchLabelExpressions {
			allowed[e.Key] = slices.Sorted(slices.Values(e.Values))
		}
		class.AllowedTopologies = append(class.AllowedTopologies, allowed)
	}
	o.classes.Storage = []capability.StorageClass{class}
	return nil
}

func value[T any](p *T) T { return *cmp.Or(p, new(T)) }

func readAttributesClass(c *storagev1.VolumeAttributesClass, o *Object) error {
	o.classes.Attributes = []capability.AttributesClass{{Name: c.Name, Driver: c.DriverName, Parameters: c.Parameters}}
	return nil
}

// snapshotClass is every version of VolumeSnapshotClass and VolumeGroupSnapshotClass.
type snapshotClass struct {
	Meta           metav1.ObjectMeta `json:"metadata"`
	Driver         string            `json:"driver"`
	Parameters     map[string]string `json:"parameters"`
	DeletionPolicy capability.Policy `json:"deletionPolicy"`
}

func (c *snapshotClass) classes() []capability.SnapshotClass {
	return []capability.SnapshotClass{{
		Name: c.Meta.Name, Driver: c.Driver, Parameters: c.Parameters, DeletionPolicy: c.DeletionPolicy, Annotations: c.Meta.Annotations,
	}}
}

// Probed reports whether a sidecar keeps p, rather than a person.
func Probed(p *v1alpha1.ProvisionerCapability) bool { return p.Labels[v1alpha1.LabelProbed] == "true" }

func readProvisioner(p *v1alpha1.ProvisionerCapability, o *Object) error {
	o.Capability = p
	if !Probed(p) {
		set, err := convert.Parse(v1alpha1.ProvisionerCapability{TypeMeta: p.TypeMeta, ObjectMeta: metav1.ObjectMeta{Name: p.Name}, Spec: p.Spec})
		if err == nil {
			o.classes = set.Classes
		}
		return err
	}
	// A newer sidecar may know more features. Nobody asks about those, so they do no harm.
	info := p.Spec.PluginInfo
	o.probed = &capability.Provisioner{Name: cmp.Or(info.Name, p.Name), Version: info.Version, Features: map[capability.Feature]capability.Answer{}}
	for f, a := range p.Spec.Answers {
		o.probed.Features[capability.Feature(f)] = capability.Answer{Verdict: capability.Verdict(a.Answer), Reason: a.Reason, Unreachable: a.Unreachable}
	}
	return nil
}
