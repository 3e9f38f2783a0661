package transfer

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
)

// input is a stream, and what it takes to hold it.
type input struct {
	*archive.Reader
	stream io.Reader
	// rewind is nil if the stream cannot be read twice, and spooled if no copy of it is kept.
	rewind  func() error
	spooled *os.File

	block bool
	size  int64
	// length is what a raw image must have.
	length int64
}

func openInput(ctx context.Context, stream io.Reader, block bool) (*input, error) {
	rewind := rewinder(stream)
	reader, err := archive.Open(cancellable(ctx, stream, rewind == nil))
	if err != nil {
		return nil, err
	}
	return &input{Reader: reader, stream: stream, rewind: rewind, block: block || !reader.Tar}, nil
}

func (in *input) close() {
	_ = in.Close()
	if in.spooled != nil {
		_ = in.spooled.Close()
	}
}

// measure fills in the size and, of a raw image, the length.
func (in *input) measure(ctx context.Context, req ImportRequest, onProgress func(int64)) (err error) {
	if !in.block {
		in.size = cmp.Or(req.Size, sizeToTry(in.Reader))
		if in.size == 0 {
			return verdict.Invalidf("%w, and this archive does not tell one", node.ErrNeedsSize)
		}
		return nil
	}
	switch {
	case in.rewind != nil:
		err = in.readThrough(ctx)
	case req.Size == 0:
		err = in.spool(ctx, onProgress)
	default:
		in.length = req.Size
	}
	if err != nil {
		return err
	}
	in.size = cmp.Or(req.Size, in.length)
	switch {
	case in.length%mib != 0 && !req.Block:
		return verdict.Invalidf("this is no tar archive, and as a raw image it looks cut short, since %d bytes are no whole number of MiB: "+
			"make it again or, if it is whole, ask for a block volume", in.length)
	case in.size < in.length:
		return verdict.Invalidf("the image has %d bytes: ask for at least that size, or for none", in.length)
	}
	return nil
}

// readThrough measures a file by reading it, since a compressed one does not tell its length.
func (in *input) readThrough(ctx context.Context) (err error) {
	in.length, err = in.Length()
	if err := cmp.Or(err, in.Close(), in.rewind()); err != nil {
		return err
	}
	again, err := archive.Open(cancellable(ctx, in.stream, false))
	if err != nil {
		return err
	}
	in.Reader = again
	return nil
}

func (in *input) extractImage(ctx context.Context, device string, opts archive.Options) error {
	length, err := in.ExtractImage(ctx, device, opts)
	if err == nil && length < in.length {
		return verdict.Invalidf("%w, or is no raw image: it is no tar archive, and has %d bytes where its size is %d", archive.ErrCut, length, in.length)
	}
	return err
}

// rewinder returns a function that takes a stream back to where it is now, or nil if it cannot seek.
func rewinder(stream io.Reader) func() error {
	seeker, ok := stream.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return func() error {
		_, err := seeker.Seek(start, io.SeekStart)
		return err
	}
}
