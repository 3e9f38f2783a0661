package manifest

import (
	"regexp"
	"strings"

	"github.com/volkit/volkit/volume"
)

// A CSIDriver's annotations stand for flags that Kubernetes gives to the driver's sidecars.
const (
	annotationPrefix         = "storage.volkit.dev/"
	createMetadataAnnotation = annotationPrefix + "create-metadata"
	defaultFSTypeAnnotation  = annotationPrefix + "default-fstype"
)

var fsTypeName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,31}$`)

func (o object) readSidecarFlags(settings *volume.DriverSettings) {
	annotations := o.get("metadata").mapping().get("annotations").mapping()
	for _, e := range annotations.entries {
		v := annotations.item(e)
		switch {
		case e.key == createMetadataAnnotation:
			settings.CreateMetadata = v.required().bool()
		case e.key == defaultFSTypeAnnotation:
			settings.DefaultFSType = v.required().text()
			if !fsTypeName.MatchString(settings.DefaultFSType) {
				v.fail("must be one filesystem type in lower case, such as ext4 or xfs")
			}
		case strings.Contains(strings.ToLower(e.key), "volkit.dev/"):
			v.fail("unknown annotation: %s", mend(e.key, []string{createMetadataAnnotation, defaultFSTypeAnnotation}))
		}
	}
}

// modifySecret reads a PersistentVolume's annotations. Like Kubernetes' resizer, it passes over half a pair.
func (o object) modifySecret() volume.SecretRef {
	ref := volume.SecretRef{
		Name:      o.annotations["volume.kubernetes.io/controller-modify-secret-name"],
		Namespace: o.annotations["volume.kubernetes.io/controller-modify-secret-namespace"],
	}
	if ref.Name == "" || ref.Namespace == "" {
		return volume.SecretRef{}
	}
	return ref
}
