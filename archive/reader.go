package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/moby/go-archive/compression"

	"github.com/volkit/volkit/internal/verdict"
)

// Reader is a stream whose start has been read.
type Reader struct {
	// Tar says that it is a tar archive. Anything else can only be a raw image.
	Tar bool
	// Size and Usage are those of the volume, if the archive tells.
	Size  int64
	Usage Usage

	plain  io.ReadCloser
	buffer *bufio.Reader
}

// Open reads the start of a stream, which may be compressed by gzip, Zstandard, bzip2 or, with the program xz, by that.
func Open(stream io.Reader) (*Reader, error) {
	plain, err := compression.DecompressStream(stream)
	if err != nil {
		return nil, readError(err)
	}
	r := &Reader{plain: plain, buffer: bufio.NewReaderSize(plain, bufferSize)}
	switch head, err := r.buffer.Peek(blockSize); {
	case len(head) > 0 && errors.Is(err, io.EOF):
		return nil, errors.Join(verdict.Invalidf("this is no archive and no raw image: it ends after byte %d", len(head)), plain.Close())
	case err != nil:
		return nil, errors.Join(readError(err), plain.Close())
	}
	// The entry is read from a copy, so that all is still there for Extract.
	var start bytes.Buffer
	first, err := tar.NewReader(io.TeeReader(io.LimitReader(r.buffer, maxHeader), &start)).Next()
	switch {
	case start.Len() == maxHeader:
		return nil, errors.Join(readError(errLongHeader), plain.Close())
	case err == nil:
		r.Tar = true
		_, _ = fmt.Sscanf(first.PAXRecords["comment"], sizeComment, &r.Size, &r.Usage.Bytes, &r.Usage.Files, &r.Usage.BlockSize) // another's leaves them zero
	case errors.Is(err, io.EOF) && start.Len() == 2*blockSize:
		// So starts an empty archive, and so do most images.
		rest, err := r.buffer.Peek(maxPadding)
		r.Tar = errors.Is(err, io.EOF) && isZero(rest) && len(rest)%blockSize == 0
	case !errors.Is(err, tar.ErrHeader):
		return nil, errors.Join(readError(err), plain.Close())
	}
	r.buffer = bufio.NewReaderSize(io.MultiReader(&start, r.buffer), bufferSize)
	return r, nil
}

// maxPadding is more than any tar adds after the end marker by default.
const maxPadding = 64 << 10

// Close frees the decompressor. It does not close the stream.
func (r *Reader) Close() error { return r.plain.Close() }

// Length reads the stream to its end, and returns how long it is when decompressed.
func (r *Reader) Length() (int64, error) {
	n, err := r.buffer.WriteTo(io.Discard)
	if err != nil {
		return 0, readError(err)
	}
	return n, nil
}

// Spool is Length for a stream that cannot be read twice. It keeps the stream in file, which
// must be empty, with holes for zeros, and reads from there afterwards. A full disk gives volume.ErrExhausted.
func (r *Reader) Spool(ctx context.Context, file *os.File, opts Options) (int64, error) {
	read := func(p []byte) (int, error) {
		n, err := r.buffer.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			err = readError(err)
		}
		return n, err
	}
	length, err := copyImage(ctx, &imageFile{file: file}, read, opts)
	if err != nil {
		return 0, noRoom(err)
	}
	r.buffer = bufio.NewReaderSize(io.NewSectionReader(file, 0, length), bufferSize)
	return length, nil
}

// Extract unpacks a tar archive into a directory, and returns once all of it is durable.
// What is there already is replaced where the archive has the same name.
func (r *Reader) Extract(ctx context.Context, dir string, opts Options) error {
	if !r.Tar {
		return verdict.Invalidf("the stream is not a tar archive")
	}
	return extract(ctx, r.buffer, dir, opts)
}

// ExtractImage writes the whole stream to a block device, and returns its length once it is durable.
// It writes no zeros over zeros, so a thin device stays thin.
func (r *Reader) ExtractImage(ctx context.Context, device string, opts Options) (int64, error) {
	return extractImage(ctx, r.buffer, device, opts)
}

// readError explains a failure to read a stream.
func readError(err error) error {
	switch {
	case verdict.IsAny(err, io.EOF, io.ErrUnexpectedEOF):
		return errCut
	case verdict.IsAny(err, context.Canceled, context.DeadlineExceeded):
		return err
	}
	return verdict.Invalidf("cannot read the stream, which may be damaged: %w", err)
}

var zeros = make([]byte, 4096)

func isZero(data []byte) bool {
	for piece := range slices.Chunk(data, len(zeros)) {
		if !bytes.Equal(piece, zeros[:len(piece)]) {
			return false
		}
	}
	return true
}
