package volume

// DriverSettings is what an operator states about a driver because CSI has no way to ask,
// as a CSIDriver object does in Kubernetes. The zero value states nothing.
type DriverSettings struct {
	// SkipAttach says that the driver's volumes need no attach step, whatever
	// it advertises. It is CSIDriver's "attachRequired: false".
	SkipAttach bool `json:"skipAttach,omitempty"`
}
