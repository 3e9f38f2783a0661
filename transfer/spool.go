package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// spool measures a raw image that can be read only once, by keeping it in a file that has no name, and so outlives no kill.
func (in *input) spool(ctx context.Context, onProgress func(int64)) (err error) {
	dir := cmp.Or(os.Getenv("TMPDIR"), "/var/tmp") // as /tmp is often memory
	needsSize := func(why string) error {
		return verdict.Invalidf("%w: this is no tar archive, and to measure it as a raw image %s; the size must then be its exact length", node.ErrNeedsSize, why)
	}
	in.spooled, err = createNameless(dir)
	if err != nil {
		return needsSize(fmt.Sprintf("no temporary file can be made (%v)", err))
	}

	// The stream may be endless, and volumes in use may be on the same disk. So it gets half of what is free.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	before, _ := roomAt(dir) // if that is unknown, only a full disk stops it
	in.length, err = in.Spool(ctx, in.spooled, archive.Options{OnProgress: func(done int64) {
		onProgress(done)
		if info, err := in.spooled.Stat(); err == nil && before.total > 0 && taken(info) > before.free/2 {
			stop(volume.ErrExhausted)
		}
	}})
	if err != nil && errors.Is(cmp.Or(context.Cause(ctx), err), volume.ErrExhausted) {
		return needsSize("there is no room in " + dir)
	}
	return err
}

// createNameless needs no more of a filesystem than that an open file can be removed.
func createNameless(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "volkit-import-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
