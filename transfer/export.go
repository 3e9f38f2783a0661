package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// ExportRequest names a volume to export.
type ExportRequest struct {
	Volume string
	// Live reads a volume as it is, even while it is being written. The result may then be of no single instant.
	Live bool
	Options
}

// ErrNeedsLive comes with volume.ErrConflict when a volume is in use and cannot be copied.
var ErrNeedsLive = errors.New("only a live copy is possible")

// Export writes a filesystem volume to w as a tar archive, and a block volume as a raw image.
//
// The data is of one instant. A volume that no holder can write is read in place, and admits no writer meanwhile.
// Any other is read from a temporary snapshot or clone. If ctx ends while a write to w is blocked, Export leaves that behind.
func Export(ctx context.Context, client *node.Client, w io.Writer, req ExportRequest) (Result, error) {
	return export(ctx, client, req, func(write func(io.Writer) error) error { return write(interruptible(ctx, w)) })
}

// ExportFile is Export to a file, which is compressed as [archive.Compress] says. The file appears,
// or is replaced, only once it is whole and durable, and only its owner can read it. A device or a pipe is written in place.
func ExportFile(ctx context.Context, client *node.Client, path string, req ExportRequest) (Result, error) {
	file, err := openOutput(ctx, path)
	if err != nil {
		return Result{}, verdict.Wrap("export", req.Volume, volume.Refuse(err))
	}
	defer file.close()
	stream, err := archive.Compress(interruptible(ctx, file.File), path)
	if err != nil {
		return Result{}, verdict.Wrap("export", req.Volume, err)
	}
	return export(ctx, client, req, func(write func(io.Writer) error) error {
		if err := write(stream); err != nil {
			return err
		}
		if err := stream.Close(); err != nil {
			return err
		}
		return file.commit()
	})
}

// export calls deliver once the volume is held.
func export(ctx context.Context, client *node.Client, req ExportRequest, deliver func(write func(io.Writer) error) error) (result Result, err error) {
	defer func() { err = verdict.Wrap("export", req.Volume, err) }()
	s, err := begin(client, "export", req.Options)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, s.end(ctx)) }()
	details, err := s.describe(ctx, req.Volume)
	if err != nil {
		return Result{}, err
	}
	mnt, err := s.acquireForExport(ctx, req, details.Driver)
	if err != nil {
		return Result{}, err
	}

	result = Result{Volume: req.Volume, Block: mnt.Block, Size: details.Size}
	opts := archive.Options{Size: details.Size, OnWarning: req.OnWarning}
	err = deliver(func(w io.Writer) error {
		if mnt.Block {
			opts.OnProgress = s.counter(&result, details.Size)
			return archive.WriteImage(ctx, w, mnt.Path, opts)
		}
		opts.Usage = usageOf(ctx, mnt.Path, details.Size)
		opts.OnProgress = s.counter(&result, 0)
		return archive.Write(ctx, w, mnt.Path, opts)
	})
	return result, err
}

func (s *session) acquireForExport(ctx context.Context, req ExportRequest, driver string) (manager.Mount, error) {
	mnt, inUse := s.acquireToRead(ctx, req.Volume, !req.Live)
	if req.Live || !errors.Is(inUse, volume.ErrConflict) {
		return mnt, inUse
	}
	mnt, err := s.acquireCopy(ctx, req.Volume, driver)
	if noCopy, ok := errors.AsType[noCopyError](err); ok {
		needsLive := fmt.Errorf("the volume is in use, and %w: %w", ErrNeedsLive, inUse)
		return mnt, volume.Refuse(errors.Join(needsLive, noCopy.obstacles))
	}
	return mnt, err
}
