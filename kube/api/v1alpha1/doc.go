// Package v1alpha1 holds the two cluster-scoped resources of the group storage.volkit.dev.
//
// A ProvisionerCapability says what one driver offers. The sidecar keeps it current, or a person writes it.
// A StorageClassCapability says what one StorageClass can do, and is the controller's.
//
// +kubebuilder:object:generate=true
// +groupName=storage.volkit.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd paths=. output:crd:dir=../../deploy/crds

// GroupVersion is the resources' API group and version.
var GroupVersion = schema.GroupVersion{Group: "storage.volkit.dev", Version: "v1alpha1"}

// AddToScheme registers the resources.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &ProvisionerCapability{}, &ProvisionerCapabilityList{}, &StorageClassCapability{}, &StorageClassCapabilityList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
