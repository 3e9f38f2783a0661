package convert_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/volume"
)

func TestADriversAnnotationsBecomeSettings(t *testing.T) {
	set, err := convert.Parse(storagev1.CSIDriver{
		TypeMeta: metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "CSIDriver"},
		ObjectMeta: metav1.ObjectMeta{Name: "d", Annotations: map[string]string{
			"storage.volkit.dev/create-metadata": "true",
			"storage.volkit.dev/default-fstype":  "xfs",
		}},
	})
	require.NoError(t, err)
	assert.Equal(t, volume.DriverSettings{CreateMetadata: true, DefaultFSType: "xfs"}, set.Drivers["d"])
}
