// Package params reads a class's parameters the way Kubernetes' CSI sidecars do, so that a driver's own
// example classes work unchanged. It takes out the keys that are meant for the caller (the filesystem type
// and the secret templates), translates in-tree classes, and passes the rest through untouched.
//
// No function changes its input. Errors name keys and never quote a value, which may be a credential.
package params

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// prefix marks the keys that Kubernetes keeps for itself.
const (
	prefix    = "csi.storage.k8s.io/"
	fsTypeKey = prefix + "fstype"
)

// Ref names a secret. The zero value names none.
type Ref struct{ Namespace, Name string }

// Names fills the secret templates and the metadata keys.
type Names struct {
	// Object is the name sent to the driver, which stands for the PersistentVolume or the snapshot's content.
	Object string
	// Name and Namespace stand for the claim or the snapshot.
	Name, Namespace string
	// Annotations are the claim's.
	Annotations map[string]string
	// Metadata adds the keys of the sidecars' --extra-create-metadata, also where no template needs them.
	Metadata bool
}

// Volume is what a storage class's parameters say.
type Volume struct {
	// Parameters go to the driver.
	Parameters map[string]string
	FSType     string
	// Zones come from an in-tree class's zone or zones. The volume must be in one of them.
	Zones []string
	// The secret of each step. Provision serves deletion too.
	Provision, Attach, Stage, Publish, Expand, NodeExpand, Modify Ref
}

// Snapshot is what the parameters of a snapshot class, or a group snapshot class, say.
type Snapshot struct {
	// Parameters go to the driver.
	Parameters map[string]string
	// Secret serves creation and deletion; List serves looking a snapshot or group up.
	Secret, List Ref
}

var (
	// fallback serves each step of a volume that has no pair of its own.
	fallback    = pair{stem: prefix + "secret-"}
	volumePairs = []pair{
		{prefix + "provisioner-secret-", "csiProvisionerSecret"},
		{prefix + "controller-publish-secret-", "csiControllerPublishSecret"},
		{prefix + "node-stage-secret-", "csiNodeStageSecret"},
		{prefix + "node-publish-secret-", "csiNodePublishSecret"},
		{stem: prefix + "controller-expand-secret-"},
		{stem: prefix + "node-expand-secret-"},
		{stem: prefix + "controller-modify-secret-"},
	}
	snapshotPairs = []pair{
		{stem: prefix + "snapshotter-secret-"},
		{stem: prefix + "snapshotter-list-secret-"},
		{stem: prefix + "group-snapshotter-secret-"},
		{stem: prefix + "group-snapshotter-get-secret-"},
	}
	volumeKeys   = append(keysOf(append([]pair{fallback}, volumePairs...)), fsTypeKey)
	snapshotKeys = keysOf(snapshotPairs)
)

// ForVolume reads a storage class's parameters for one new volume.
func ForVolume(provisioner string, parameters map[string]string, n Names) (Volume, error) {
	return forVolume(provisioner, parameters, scope{Names: n, object: "pv", claim: "pvc"})
}

// Check returns the errors that ForVolume gives whatever the names. Its result has no secrets.
func Check(provisioner string, parameters map[string]string) (Volume, error) {
	// One letter fits wherever any name does.
	n := Names{Object: "a", Name: "a", Namespace: "a"}
	v, err := forVolume(provisioner, parameters, scope{Names: n, object: "pv", claim: "pvc", anyAnnotation: true})
	return Volume{Parameters: v.Parameters, FSType: v.FSType, Zones: v.Zones}, err
}

func forVolume(provisioner string, parameters map[string]string, s scope) (v Volume, err error) {
	if v.FSType, err = fsType(parameters); err != nil {
		return Volume{}, err
	}
	if v.Parameters, err = strip(parameters, volumeKeys); err != nil {
		return Volume{}, err
	}
	if v.Zones, err = inTree[provisioner].translate(v.Parameters); err != nil {
		return Volume{}, err
	}
	shared, err := fallback.resolve(parameters, s)
	if err != nil {
		return Volume{}, err
	}
	for i, ref := range []*Ref{&v.Provision, &v.Attach, &v.Stage, &v.Publish, &v.Expand, &v.NodeExpand, &v.Modify} {
		if *ref, err = volumePairs[i].resolve(parameters, s); err != nil {
			return Volume{}, err
		}
		if *ref == (Ref{}) {
			*ref = shared
		}
	}
	if s.anyAnnotation { // only checking
		return v, nil
	}
	return v, s.addMetadata(v.Parameters)
}

// ForSnapshot reads a snapshot class's parameters for one new snapshot, or group of snapshots.
func ForSnapshot(group bool, parameters map[string]string, n Names) (out Snapshot, err error) {
	kind, pairs := "volumesnapshot", snapshotPairs[:2]
	if group {
		kind, pairs = "volumegroupsnapshot", snapshotPairs[2:]
	}
	s := scope{Names: n, object: kind + "content", claim: kind}
	if out.Parameters, err = strip(parameters, snapshotKeys); err != nil {
		return Snapshot{}, err
	}
	for i, ref := range []*Ref{&out.Secret, &out.List} {
		if *ref, err = pairs[i].resolve(parameters, s); err != nil {
			return Snapshot{}, err
		}
	}
	return out, s.addMetadata(out.Parameters)
}

// strip returns a copy without Kubernetes' own keys, and refuses one that is not known.
func strip(parameters map[string]string, known []string) (map[string]string, error) {
	out := make(map[string]string, len(parameters))
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		switch {
		case !strings.HasPrefix(key, prefix):
			out[key] = parameters[key]
		case !slices.Contains(known, key):
			return nil, fmt.Errorf("parameter %.256q is not known, and keys under %s are reserved: correct or remove it", key, prefix)
		}
	}
	return out, nil
}

func fsType(parameters map[string]string) (string, error) {
	var keys []string
	for key := range parameters {
		if key == fsTypeKey || strings.ToLower(key) == "fstype" {
			keys = append(keys, key)
		}
	}
	switch slices.Sort(keys); len(keys) {
	case 0:
		return "", nil
	case 1:
		return parameters[keys[0]], nil
	}
	return "", fmt.Errorf("parameters %q and %q both name the filesystem type: keep only %s", keys[0], keys[1], fsTypeKey)
}
