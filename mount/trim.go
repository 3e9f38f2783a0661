package mount

import "context"

// Trimmer is a Mounter that can give a filesystem's free room back to its device. The kernel's is one, and the fake is not.
type Trimmer interface {
	Mounter
	// Trim discards the free blocks in a range, with those of files that were deleted before the call.
	// It gives errors.ErrUnsupported where the filesystem or its device cannot.
	Trim(ctx context.Context, req TrimRequest) error
}

// TrimRequest describes what to trim.
type TrimRequest struct {
	// Path is a mount point.
	Path string
	// Offset and Length are in bytes of the device.
	Offset, Length int64
}

// AsTrimmer is AsDisks for a Trimmer.
func AsTrimmer(m Mounter) (Trimmer, bool) { return unwrapTo[Trimmer](m) }
