package image

// simulatedDisks are those of mounttest's fake, whose mounts the kernel knows nothing of.
type simulatedDisks interface {
	ShowsDevice(path, device string) bool
}

// shows reports whether path is the device, or is on its filesystem.
func (d *devices) shows(path, device string) bool {
	if disks, ok := d.disks.(simulatedDisks); ok {
		return disks.ShowsDevice(path, device)
	}
	return shows(path, device)
}
