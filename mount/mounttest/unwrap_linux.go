package mounttest

import "github.com/volkit/volkit/mount"

// Unwrap lets mount.AsDisks find the kernel's loop and block devices.
func (k *kernel) Unwrap() mount.Mounter { return k.Mounter }
