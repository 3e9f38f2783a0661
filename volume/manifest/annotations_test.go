package manifest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/volume"
)

func TestADriversAnnotationsGiveItsSidecarsFlags(t *testing.T) {
	driver := func(annotations string) string {
		return "apiVersion: storage.k8s.io/v1\nkind: CSIDriver\nmetadata: {name: d, annotations: {" + annotations + "}}\n"
	}
	set := mustParse(t, driver(`storage.volkit.dev/create-metadata: "true", storage.volkit.dev/default-fstype: xfs, example.com/other: x`))
	assert.Equal(t, volume.DriverSettings{CreateMetadata: true, DefaultFSType: "xfs"}, set.Drivers["d"])
	assert.Zero(t, mustParse(t, driver("storage.volkit.dev/create-metadata: no")).Drivers["d"])
	for annotations, want := range map[string]string{
		"storage.volkit.dev/create-metadata: maybe":     "must be true or false",
		"storage.volkit.dev/create-metadata: ":          "is required",
		"storage.volkit.dev/default-fstype: ''":         "is required",
		"storage.volkit.dev/default-fstype: 'ext4,xfs'": "one filesystem type",
		"storage.volkit.dev/default-fstype: ../mkfs":    "one filesystem type",
		"storage.volkit.dev/default-fs-type: ext4":      `did you mean "storage.volkit.dev/default-fstype"`,
		"volkit.dev/create-metadata: 'true'":            "storage.volkit.dev/create-metadata",
	} {
		_, err := parse(driver(annotations))
		require.ErrorIs(t, err, volume.ErrInvalid, annotations)
		assert.ErrorContains(t, err, want)
	}
}

func TestAVolumesAnnotationsNameItsModifySecret(t *testing.T) {
	const name = "volume.kubernetes.io/controller-modify-secret-name: tune"
	const namespace = "volume.kubernetes.io/controller-modify-secret-namespace: storage"
	for annotations, want := range map[string]volume.SecretRef{
		name + ", " + namespace: {Namespace: "storage", Name: "tune"},
		name:                    {},
		namespace:               {},
	} {
		set := mustParse(t, pv("v, annotations: {"+annotations+"}", "csi: {driver: d, volumeHandle: h}"))
		spec, err := set.Spec("v")
		require.NoError(t, err)
		assert.Equal(t, want, spec.Secrets.Modify, annotations)
	}
}
