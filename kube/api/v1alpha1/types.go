package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LabelProbed has the value "true" on a ProvisionerCapability that a sidecar keeps.
// One without it is hand-written: nothing changes its spec or deletes it.
const LabelProbed = "storage.volkit.dev/probed"

// ConditionReachable is the type of the condition that says whether the driver answers.
const ConditionReachable = "Reachable"

// ConditionAccepted is the type of the condition that says whether a hand-written entry is in use, and if not, why.
const ConditionAccepted = "Accepted"

// Answer is yes, no or unknown, with the reason.
type Answer struct {
	// Answer must be quoted in YAML, where a bare yes or no is a boolean.
	// +kubebuilder:validation:Enum="yes";"no";"unknown"
	Answer string `json:"answer"`
	// Reason names what decided it, and what would change it.
	// +kubebuilder:validation:MaxLength=4096
	Reason string `json:"reason,omitempty"`
	// Unreachable marks an unknown that is due to a driver which could not be asked.
	Unreachable bool `json:"unreachable,omitempty"`
}

// Features is the short form of the answers. A boolean that is absent is unknown.
type Features struct {
	Topology *bool            `json:"topology,omitempty"`
	Volume   VolumeFeatures   `json:"volume,omitempty,omitzero"`
	Snapshot SnapshotFeatures `json:"snapshot,omitempty,omitzero"`
}

// VolumeFeatures is the short form of the answers about volumes.
type VolumeFeatures struct {
	Create *bool `json:"create,omitempty"`
	Attach *bool `json:"attach,omitempty"`
	List   *bool `json:"list,omitempty"`
	Clone  *bool `json:"clone,omitempty"`
	Stats  *bool `json:"stats,omitempty"`
	// ExpandMode is UNKNOWN also where volumes cannot grow: the answer "expand" tells which.
	// +kubebuilder:validation:Enum=UNKNOWN;OFFLINE;ONLINE
	ExpandMode string `json:"expandMode,omitempty"`
}

// SnapshotFeatures is the short form of the answers about snapshots.
type SnapshotFeatures struct {
	Create *bool `json:"create,omitempty"`
	List   *bool `json:"list,omitempty"`
}

// PluginInfo identifies a driver.
type PluginInfo struct {
	// Name is the provisioner, as a StorageClass spells it. It defaults to the object's name.
	// +kubebuilder:validation:MaxLength=317
	Name string `json:"name,omitempty"`
	// +kubebuilder:validation:MaxLength=256
	Version string `json:"version,omitempty"`
}

// ProvisionerCapabilitySpec is what a driver offers, before any class narrows it.
type ProvisionerCapabilitySpec struct {
	PluginInfo PluginInfo `json:"pluginInfo,omitempty,omitzero"`
	Features   Features   `json:"features,omitempty,omitzero"`
	// Answers is by feature, such as "expand-online" or "ReadWriteMany". It wins over Features.
	// +kubebuilder:validation:MaxProperties=64
	Answers map[string]Answer `json:"answers,omitempty"`
}

// ProvisionerCapabilityStatus says how fresh the spec is.
type ProvisionerCapabilityStatus struct {
	// LastReached is when the driver last answered a sidecar, to within a heartbeat.
	LastReached *metav1.Time `json:"lastReached,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ProvisionerCapability is what one driver offers.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=pcap
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Provisioner,type=string,JSONPath=`.spec.pluginInfo.name`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.spec.pluginInfo.version`
// +kubebuilder:printcolumn:name=Reachable,type=string,JSONPath=`.status.conditions[?(@.type=="Reachable")].status`
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Last-Reached,type=date,JSONPath=`.status.lastReached`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ProvisionerCapability struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ProvisionerCapabilitySpec   `json:"spec"`
	Status ProvisionerCapabilityStatus `json:"status,omitempty,omitzero"`
}

// ProvisionerCapabilityList is a list of them.
//
// +kubebuilder:object:root=true
type ProvisionerCapabilityList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ProvisionerCapability `json:"items"`
}

// StorageClassCapabilitySpec is what a driver offers, narrowed by a class's policy.
type StorageClassCapabilitySpec struct {
	// +kubebuilder:validation:MinLength=1
	Provisioner string   `json:"provisioner"`
	Features    Features `json:"features,omitempty,omitzero"`
	// Answers has every feature.
	// +kubebuilder:validation:MaxProperties=64
	Answers map[string]Answer `json:"answers,omitempty"`
}

// StorageClassCapability is what the StorageClass of the same name can do.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=sccap
// +kubebuilder:printcolumn:name=Provisioner,type=string,JSONPath=`.spec.provisioner`
// +kubebuilder:printcolumn:name=Create,type=string,JSONPath=`.spec.answers.create.answer`
// +kubebuilder:printcolumn:name=Expand,type=string,JSONPath=`.spec.answers.expand.answer`
// +kubebuilder:printcolumn:name=Online,type=string,JSONPath=`.spec.answers.expand-online.answer`
// +kubebuilder:printcolumn:name=Clone,type=string,JSONPath=`.spec.answers.clone.answer`
// +kubebuilder:printcolumn:name=Snapshot,type=string,JSONPath=`.spec.answers.snapshot.answer`
// +kubebuilder:printcolumn:name=Block,type=string,JSONPath=`.spec.answers.block.answer`
// +kubebuilder:printcolumn:name=RWX,type=string,JSONPath=`.spec.answers.ReadWriteMany.answer`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type StorageClassCapability struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec StorageClassCapabilitySpec `json:"spec"`
}

// StorageClassCapabilityList is a list of them.
//
// +kubebuilder:object:root=true
type StorageClassCapabilityList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []StorageClassCapability `json:"items"`
}
