package csi

import "github.com/volkit/volkit/volume"

// Options are the parts of a [volume.Spec] that concern a CSI driver.
type Options struct {
	// Attributes is the volume_context that the driver gave the volume.
	Attributes map[string]string
	AccessMode volume.AccessMode
	// Block asks for a raw device. FSType and MountOptions are then not sent.
	Block        bool
	FSType       string
	MountOptions []string
	ReadOnly     bool
	Secrets      volume.SecretRefs
}

// Spec describes the volume that driver knows by handle. The result shares no memory with opts.
func Spec(driver, handle string, opts Options) *volume.Spec {
	spec := volume.Spec{
		Driver:       driver,
		Handle:       handle,
		Attributes:   opts.Attributes,
		AccessMode:   opts.AccessMode,
		Block:        opts.Block,
		FSType:       opts.FSType,
		MountOptions: opts.MountOptions,
		ReadOnly:     opts.ReadOnly,
		Secrets:      opts.Secrets,
	}
	return spec.Clone()
}
