// Package parameters reads a class's parameters and resolves its secrets as the manager does, for those who
// write or test a plugin or a driver, or who call one without the manager.
//
// The rules are those of Kubernetes' CSI sidecars. Keys under csi.storage.k8s.io/ name the filesystem type
// and each step's secret, and are taken out; one that is not known is refused. Templates such as ${pvc.name}
// in a secret's name are filled in, and a class of an in-tree provisioner is translated. The rest goes to the driver.
//
// No function changes its input. Errors name keys and never quote a value, which may be a credential.
package parameters

import (
	"cmp"
	"context"
	"fmt"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/params"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Names are those of the new volume or snapshot. They fill the templates and the metadata.
type Names struct {
	// Object is the name sent to the driver: ${pv.name}, or ${volumesnapshotcontent.name}.
	Object string
	// Name is the user's name for it: ${pvc.name}, or ${volumesnapshot.name}.
	Name string
	// Namespace defaults to "default".
	Namespace string
	// Annotations fill ${pvc.annotations['KEY']}.
	Annotations map[string]string
	// CreateMetadata adds the names to the parameters, under the keys that Kubernetes' --extra-create-metadata
	// uses. They are added anyway if a parameter holds a template for the driver to fill.
	CreateMetadata bool
}

func (n Names) internal() params.Names {
	return params.Names{
		Object:      n.Object,
		Name:        n.Name,
		Namespace:   cmp.Or(n.Namespace, "default"),
		Annotations: n.Annotations,
		Metadata:    n.CreateMetadata,
	}
}

// Volume is what a storage class says of one new volume.
type Volume struct {
	// Parameters go to the driver.
	Parameters map[string]string
	// FSType is empty if the class names none.
	FSType string
	// Zones come from an in-tree class's zone or zones. The volume must be in one of them.
	Zones []string
	// Secret serves creation and deletion.
	Secret volume.SecretRef
	// Secrets serve the other steps, and belong in the volume's spec.
	Secrets volume.SecretRefs
}

// ForVolume reads a storage class for one new volume. Its errors wrap [volume.ErrInvalid].
func ForVolume(class capability.StorageClass, names Names) (Volume, error) {
	parsed, err := params.ForVolume(class.Provisioner, class.Parameters, names.internal())
	if err != nil {
		return Volume{}, verdict.Invalidf("class %q: %v", class.Name, err)
	}
	return Volume{
		Parameters: parsed.Parameters,
		FSType:     parsed.FSType,
		Zones:      parsed.Zones,
		Secret:     volume.SecretRef(parsed.Provision),
		Secrets: volume.SecretRefs{
			Attach:     volume.SecretRef(parsed.Attach),
			Stage:      volume.SecretRef(parsed.Stage),
			Publish:    volume.SecretRef(parsed.Publish),
			Expand:     volume.SecretRef(parsed.Expand),
			NodeExpand: volume.SecretRef(parsed.NodeExpand),
			Modify:     volume.SecretRef(parsed.Modify),
		},
	}, nil
}

// Snapshot is what a snapshot class says of one new snapshot, or group of snapshots.
type Snapshot struct {
	// Parameters go to the driver.
	Parameters map[string]string
	// Secret serves creation and deletion.
	Secret volume.SecretRef
	// ListSecret serves looking it up.
	ListSecret volume.SecretRef
}

// ForSnapshot reads a snapshot class for one new snapshot. Its errors wrap [volume.ErrInvalid].
func ForSnapshot(class capability.SnapshotClass, names Names) (Snapshot, error) {
	return forSnapshot(false, class, names)
}

// ForGroupSnapshot is [ForSnapshot] for a group, whose class has keys and templates of its own.
func ForGroupSnapshot(class capability.SnapshotClass, names Names) (Snapshot, error) {
	return forSnapshot(true, class, names)
}

func forSnapshot(group bool, class capability.SnapshotClass, names Names) (Snapshot, error) {
	parsed, err := params.ForSnapshot(group, class.Parameters, names.internal())
	if err != nil {
		return Snapshot{}, verdict.Invalidf("class %q: %v", class.Name, err)
	}
	return Snapshot{Parameters: parsed.Parameters, Secret: volume.SecretRef(parsed.Secret), ListSecret: volume.SecretRef(parsed.List)}, nil
}

// Resolve returns the secret for one call, or nil if ref names none. Resolve it again for the next call,
// so that a rotated secret takes effect. A resolver's failure is retryable, as the secret may yet appear.
func Resolve(ctx context.Context, resolver volume.SecretResolver, ref volume.SecretRef) (volume.Secret, error) {
	if ref == (volume.SecretRef{}) {
		return nil, nil
	}
	if resolver == nil {
		return nil, verdict.Invalidf("secret %q is needed: give a resolver", ref)
	}
	secret, err := resolver.Resolve(ctx, ref)
	if err != nil {
		return nil, volume.Postpone(fmt.Errorf("cannot get secret %q: %w", ref, err))
	}
	return secret, nil
}
