package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/volkit/volkit/archive"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// ImportRequest describes the volume to make.
type ImportRequest struct {
	Volume string
	// Class defaults to the default one.
	Class string
	// Size is in bytes. It defaults to that of the exported volume, or more if its files need that, or to the length of a raw image.
	// A raw image that cannot be read twice, as in a pipe, is measured by keeping it in $TMPDIR or /var/tmp.
	// With a Size it goes straight to the volume, and must be exactly that long.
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
	in, err := openInput(ctx, stream, req.Block)
	if err != nil {
		return Result{}, err
	}
	defer in.close()
	// This only saves time. The rename at the end is what guards the name.
	if err := s.checkName(ctx, req.Volume); err != nil {
		return Result{}, err
	}
	if err := in.measure(ctx, req, s.counter(&Result{}, 0)); err != nil {
		return Result{}, err
	}

	made, mnt, err := s.createFor(ctx, in, req)
	if err != nil {
		return Result{}, err
	}
	result = Result{Volume: req.Volume, Block: in.block, Size: made.Size, Class: made.Class}
	if err := s.fill(ctx, in, mnt, &result); err != nil {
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

// maxTries bounds the volumes that are made for one import. A larger one can get another filesystem, and so still be too small.
const maxTries = 4

// createFor makes and holds a volume for the input. Only an empty volume shows how much it holds, so one that is too small is made again.
func (s *session) createFor(ctx context.Context, in *input, req ImportRequest) (made manager.Asset, mnt manager.Mount, err error) {
	size := in.size
	for try := 1; ; try++ {
		create := node.CreateRequest{Volume: s.lease.Name, Class: req.Class, Size: size, Block: in.block, Labelled: &node.Labelled{Labels: req.Labels}}
		made, err = call(ctx, s, s.client.Create, create)
		if err != nil {
			return made, mnt, err
		}
		mnt, err = s.acquire(ctx, node.AcquireRequest{Volume: s.lease.Name})
		if err != nil || in.block || req.Size != 0 || try == maxTries {
			return made, mnt, err
		}
		empty, _ := roomAt(mnt.Path) // if that is unknown, the size stands
		size = empty.sizeToFit(in.Usage, made.Size)
		if size <= made.Size {
			return made, mnt, nil
		}
		if err := s.startOver(ctx, "import"); err != nil {
			return made, mnt, err
		}
	}
}

func (s *session) fill(ctx context.Context, in *input, mnt manager.Mount, result *Result) (err error) {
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
