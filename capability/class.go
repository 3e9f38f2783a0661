package capability

import "time"

// Classes is every class that a catalog knows.
type Classes struct {
	Storage        []StorageClass
	Snapshots      []SnapshotClass
	GroupSnapshots []SnapshotClass
	Attributes     []AttributesClass
	// Provisioners are written by hand. They answer for drivers that cannot
	// be asked, and settle what a driver that can be asked leaves unknown.
	Provisioners []Provisioner
}

// Policy says what becomes of a volume or snapshot in the storage system when it is deleted here.
type Policy string

// The policies. The zero value means Delete.
const (
	Delete Policy = "Delete"
	Retain Policy = "Retain"
)

// StorageClass is a kind of volume, as in Kubernetes.
type StorageClass struct {
	Name        string `json:"name"`
	Provisioner string `json:"provisioner"`
	// Parameters go to the driver, but for Kubernetes' own keys, which name the filesystem type and the secrets.
	Parameters           map[string]string `json:"parameters,omitempty"`
	MountOptions         []string          `json:"mountOptions,omitempty"`
	ReclaimPolicy        Policy            `json:"reclaimPolicy,omitempty"`
	AllowVolumeExpansion bool              `json:"allowVolumeExpansion,omitempty"`
	// VolumeBindingMode has no effect on one node, where a volume is always made for that node.
	VolumeBindingMode string `json:"volumeBindingMode,omitempty"`
	// AllowedTopologies, if not empty, lists alternatives. Each gives the values allowed for each of its keys.
	AllowedTopologies []map[string][]string `json:"allowedTopologies,omitempty"`
	// Annotations may mark the default class, and set policy.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Created decides between several defaults: the newest wins.
	Created time.Time `json:"created,omitzero"`
}

// SnapshotClass is a kind of snapshot, or of group snapshot, as in Kubernetes.
type SnapshotClass struct {
	Name           string            `json:"name"`
	Driver         string            `json:"driver"`
	Parameters     map[string]string `json:"parameters,omitempty"`
	DeletionPolicy Policy            `json:"deletionPolicy,omitempty"`
	// Annotations may mark the driver's default class.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// AttributesClass is a set of parameters that can change after creation: Kubernetes' VolumeAttributesClass.
type AttributesClass struct {
	Name       string            `json:"name"`
	Driver     string            `json:"driver"`
	Parameters map[string]string `json:"parameters,omitempty"`
}
