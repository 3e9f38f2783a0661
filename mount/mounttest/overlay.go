package mounttest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/volkit/volkit/mount"
)

// Overlay mounts nothing, as the fake has no overlayfs. Its error wraps ErrNotModelled and errors.ErrUnsupported.
func (*Fake) Overlay(_ context.Context, req mount.OverlayRequest) error {
	return &fs.PathError{Op: "overlay", Path: req.Target, Err: fmt.Errorf("%w: %w", errors.ErrUnsupported, ErrNotModelled)}
}
