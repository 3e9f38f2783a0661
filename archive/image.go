package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// holeSize is the least run of zeros that an image leaves out.
const holeSize = 64 << 10

// WriteImage writes every byte of a block device to w. At the end of a regular file, it leaves holes for zeros.
// Until all is written, the output is no whole number of MiB long, so that one cut short by a failure or a kill can be told.
func WriteImage(ctx context.Context, w io.Writer, device string, opts Options) error {
	source, err := os.Open(device)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	_, err = copyImage(ctx, imageOutputFor(w), source.Read, opts)
	return err
}

// copyImage returns the image's length.
func copyImage(ctx context.Context, out imageOutput, read func([]byte) (int, error), opts Options) (int64, error) {
	progress := meter{report: opts.OnProgress}
	buffer := make([]byte, mib)
	for ctx.Err() == nil {
		n, readErr := fill(read, buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readErr
		}
		if n > 0 {
			if err := out.add(buffer[:n]); err != nil {
				return 0, err
			}
			progress.add(int64(n))
		}
		if readErr != nil {
			return progress.done, out.finish()
		}
	}
	return 0, ctx.Err()
}

// nextRun returns the start of data for as long as its pieces are all zeros, or none of them is.
func nextRun(data []byte) (run []byte, hole bool) {
	length := 0
	for piece := range slices.Chunk(data, holeSize) {
		zero := isZero(piece)
		if length > 0 && zero != hole {
			break
		}
		hole = zero
		length += len(piece)
	}
	return data[:length], hole
}

func extractImage(ctx context.Context, stream io.Reader, device string, opts Options) (length int64, err error) {
	target, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, target.Close()) }()
	size, err := target.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	progress := meter{report: opts.OnProgress}
	buffer, present := make([]byte, bufferSize), make([]byte, bufferSize)
	for ctx.Err() == nil {
		n, readErr := fill(stream.Read, buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readError(readErr)
		}
		if progress.done+int64(n) > size {
			return 0, verdict.Refusef(volume.ErrExhausted, "the image is longer than the device's %d bytes", size)
		}
		if err := overwrite(target, progress.done, buffer[:n], present); err != nil {
			return 0, noRoom(err)
		}
		progress.add(int64(n))
		if readErr != nil {
			return progress.done, noRoom(target.Sync())
		}
	}
	return 0, ctx.Err()
}

// fill is io.ReadFull for a stream of unknown length: it tells its end, io.EOF, from a decompressor's io.ErrUnexpectedEOF.
func fill(read func([]byte) (int, error), buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = read(buffer[n:])
		n += more
	}
	return n, err
}

// overwrite looks before it leaves zeros out, as not every driver's new volume is blank.
func overwrite(device *os.File, offset int64, data, scratch []byte) error {
	for len(data) > 0 {
		run, skip := nextRun(data)
		if skip {
			if _, err := device.ReadAt(scratch[:len(run)], offset); err != nil {
				return err
			}
			skip = isZero(scratch[:len(run)])
		}
		if !skip {
			if _, err := device.WriteAt(run, offset); err != nil {
				return err
			}
		}
		data = data[len(run):]
		offset += int64(len(run))
	}
	return nil
}

// noRoom marks an error that comes from a full volume.
func noRoom(err error) error {
	if verdict.IsAny(err, syscall.ENOSPC, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", volume.ErrExhausted, err)
	}
	return err
}
