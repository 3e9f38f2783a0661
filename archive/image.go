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
func WriteImage(ctx context.Context, w io.Writer, device string, opts Options) error {
	source, err := os.Open(device)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if p, ok := w.(plain); ok {
		w = p.Writer
	}
	file := fileAtItsEnd(w)
	progress := meter{report: opts.OnProgress}
	buffer := make([]byte, bufferSize)
	for ctx.Err() == nil {
		n, err := io.ReadFull(source, buffer)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if file == nil {
			_, err = w.Write(buffer[:n])
		} else {
			err = appendSparsely(file, buffer[:n])
		}
		if err != nil {
			return err
		}
		progress.add(int64(n))
	}
	return ctx.Err()
}

// fileAtItsEnd returns w if a write to it makes a regular file longer, and otherwise nil.
func fileAtItsEnd(w io.Writer) *os.File {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	if cmp.Or(statErr, seekErr) != nil || !info.Mode().IsRegular() || offset != info.Size() {
		return nil
	}
	return file
}

// appendSparsely makes each hole by lengthening the file, which also serves one that is open for appending.
func appendSparsely(file *os.File, data []byte) error {
	for len(data) > 0 {
		run, hole := nextRun(data)
		data = data[len(run):]
		if !hole {
			if _, err := file.Write(run); err != nil {
				return err
			}
			continue
		}
		end, err := file.Seek(int64(len(run)), io.SeekCurrent)
		if err != nil {
			return err
		}
		if err := file.Truncate(end); err != nil {
			return err
		}
	}
	return nil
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
		n, readErr := fill(stream, buffer)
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
func fill(stream io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = stream.Read(buffer[n:])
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
