package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// ImportRequest describes the volume to make.
type ImportRequest struct {
	Volume string
	// Class defaults to the default one.
	Class string
	// Size is in bytes. It defaults to that of the exported volume, or the length of a raw image in a file.
	// For a raw image that cannot be measured first, as in a pipe, it must be the exact length: nothing else could tell that one is cut short.
	Size int64
	// Block takes the stream for a raw image whatever it holds, and whatever its length.
	Block  bool
	Labels map[string]string
	Options
}

const mib = 1 << 20

// Import makes a new volume of what Export, GNU tar or podman wrote, compressed or not.
// A stream that is no tar archive, and is a whole number of MiB long, is a raw image and makes a block volume.
//
// The volume gets its name only once all its data is durable. A name that is taken gives volume.ErrConflict, and a missing
// size node.ErrNeedsSize. If ctx ends while a read of stream is blocked, Import returns and leaves that read behind.
func Import(ctx context.Context, client *node.Client, stream io.Reader, req ImportRequest) (result Result, err error) {
	defer func() { err = verdict.Wrap("import", req.Volume, err) }()
	s, err := begin(client, "import", req.Options)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, s.end(ctx)) }()
	// The stream's start comes first: until then, its sender may have this root for a copy.
	in, err := openInput(ctx, stream, req)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = in.Close() }()
	// This only saves time. The rename at the end is what guards the name.
	if err := s.checkName(ctx, req.Volume); err != nil {
		return Result{}, err
	}

	create := node.CreateRequest{Volume: s.lease.Name, Class: req.Class, Size: in.size, Block: in.block, Labelled: &node.Labelled{Labels: req.Labels}}
	made, err := call(ctx, s, client.Create, create)
	if err != nil {
		return Result{}, err
	}
	result = Result{Volume: req.Volume, Block: in.block, Size: made.Size, Class: made.Class}
	if err := s.fill(ctx, in, &result); err != nil {
		return Result{}, err
	}
	if _, err := call(ctx, s, client.Release, node.ReleaseRequest{Workload: s.lease.Name}); err != nil {
		return Result{}, err
	}
	if _, err := call(ctx, s, client.Rename, node.RenameRequest{From: s.lease.Name, To: req.Volume}); err != nil {
		return Result{}, err
	}
	return result, nil
}

func (s *session) checkName(ctx context.Context, name string) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	return s.client.CheckName(ctx, node.CheckNameRequest{Volume: name})
}

func (s *session) fill(ctx context.Context, in *input, result *Result) error {
	mnt, err := s.acquire(ctx, node.AcquireRequest{Volume: s.lease.Name})
	if err != nil {
		return err
	}
	opts := archive.Options{OnProgress: s.counter(result, in.length), OnWarning: s.OnWarning}
	if in.block {
		err = in.extractImage(ctx, mnt.Path, opts)
	} else {
		_ = os.Remove(filepath.Join(mnt.Path, "lost+found")) // if it is the driver's, and so empty
		err = in.Extract(ctx, mnt.Path, opts)
	}
	if errors.Is(err, volume.ErrExhausted) {
		return fmt.Errorf("the data does not fit in a volume of %d bytes, or on the disk beneath it: give a larger size, or make room: %w", result.Size, err)
	}
	return err
}

// input is a stream, and what it takes to hold it.
type input struct {
	*archive.Reader
	block bool
	size  int64
	// length is what a raw image must have.
	length int64
}

func openInput(ctx context.Context, stream io.Reader, req ImportRequest) (*input, error) {
	rewind := rewinder(stream)
	reader, err := archive.Open(cancellable(ctx, stream, rewind == nil))
	if err != nil {
		return nil, err
	}
	in := &input{Reader: reader, block: req.Block || !reader.Tar, size: cmp.Or(req.Size, reader.Size), length: req.Size}
	if in.block {
		err = in.measureImage(ctx, stream, rewind, req)
	} else {
		in.length = 0
	}
	if err == nil && in.size == 0 {
		err = verdict.Invalidf("%w, and this archive does not tell one", node.ErrNeedsSize)
	}
	if err != nil {
		return nil, errors.Join(err, in.Close())
	}
	return in, nil
}

// measureImage reads a file through once, since a compressed one does not tell its length.
func (in *input) measureImage(ctx context.Context, stream io.Reader, rewind func() error, req ImportRequest) (err error) {
	if rewind != nil {
		in.length, err = in.Length()
		if err := cmp.Or(err, in.Close(), rewind()); err != nil {
			return err
		}
		again, err := archive.Open(cancellable(ctx, stream, false))
		if err != nil {
			return err
		}
		in.Reader = again
	}
	in.size = cmp.Or(req.Size, in.length)
	switch {
	case in.length == 0:
		return verdict.Invalidf("%w: this is no tar archive and, if it is a raw image, the size must be its exact length", node.ErrNeedsSize)
	case in.length%mib != 0 && !req.Block:
		return verdict.Invalidf("this is no tar archive, and as a raw image it looks cut short, since %d bytes are no whole number of MiB: "+
			"make it again or, if it is whole, ask for a block volume", in.length)
	case in.size < in.length:
		return verdict.Invalidf("the image has %d bytes: ask for at least that size, or for none", in.length)
	}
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
