package mount

import "context"

// Overlayer is a Mounter that can mount overlayfs. The kernel's is one.
type Overlayer interface {
	Mounter
	// Overlay shows a directory at a mount point that exists, and keeps all changes to it elsewhere. Each call adds a
	// layer. Where the kernel or one of the filesystems cannot do that, the error wraps errors.ErrUnsupported.
	Overlay(ctx context.Context, req OverlayRequest) error
}

// OverlayRequest describes an overlay mount. Its paths may hold any character.
type OverlayRequest struct {
	// Lower is the directory to show, without the mounts beneath it. It is never written to,
	// and must not change while the overlay is mounted. It may be ID-mapped, from Linux 5.19 on.
	Lower string
	// Changes is a directory that exists, where overlayfs' "upper" and "work" are made. The first mount gives the overlay's
	// root the owner, mode, ACLs and times of Lower. A later one shows the changes that were made through those before it.
	Changes string
	Target  string
	// Flags are the overlay's own: it takes none from Lower.
	Flags Flags
}

// AsOverlayer is AsDisks for an Overlayer.
func AsOverlayer(m Mounter) (Overlayer, bool) { return unwrapTo[Overlayer](m) }
