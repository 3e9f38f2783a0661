package kube

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/volume"
)

// VolumeSpec returns the spec that package manifest makes of the same PersistentVolume in a file. The error wraps
// errors.ErrUnsupported for a volume type or a node affinity that volkit cannot serve, and otherwise volume.ErrInvalid.
func VolumeSpec(pv *corev1.PersistentVolume) (*volume.Spec, error) {
	if pv == nil {
		return nil, fmt.Errorf("%w: the PersistentVolume is nil", volume.ErrInvalid)
	}
	set, err := convert.Parse(corev1.PersistentVolume{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}, // typed clients leave it empty
		ObjectMeta: metav1.ObjectMeta{Name: pv.Name, Annotations: pv.Annotations},
		Spec:       pv.Spec,
	})
	if err != nil {
		return nil, err
	}
	spec, err := set.Spec(pv.Name)
	return spec, convert.Unplaced(err)
}
