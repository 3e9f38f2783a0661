package transfer

import (
	"context"
	"io"

	"github.com/volkit/volkit/internal/blocking"
)

// A read or a write of a pipe cannot be cancelled, and the other end may have stalled for good.
// So these make each in a goroutine, with a buffer of their own, which they leave behind when the context ends.

// cancellable makes the reads of a stream end with ctx. One that cannot stall, such as a file, is only checked between them.
func cancellable(ctx context.Context, stream io.Reader, mayStall bool) io.Reader {
	r := &cancellableReader{ctx: ctx, stream: stream}
	if mayStall {
		r.buffer = make([]byte, mib)
	}
	return r
}

type cancellableReader struct {
	ctx    context.Context
	stream io.Reader
	buffer []byte
}

func (r *cancellableReader) Read(p []byte) (int, error) {
	if r.buffer == nil && r.ctx.Err() == nil {
		return r.stream.Read(p)
	}
	own := r.buffer[:min(len(p), len(r.buffer))]
	n, err := blocking.Call(r.ctx, func() (int, error) { return r.stream.Read(own) })
	return copy(p, own[:n]), err
}

// interruptible makes the writes of a stream end with ctx, unless it can seek and so cannot stall.
func interruptible(ctx context.Context, stream io.Writer) io.Writer {
	if seeker, ok := stream.(io.Seeker); ok {
		if _, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return stream
		}
	}
	return &cancellableWriter{ctx: ctx, stream: stream}
}

type cancellableWriter struct {
	ctx    context.Context
	stream io.Writer
	buffer []byte
}

func (w *cancellableWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil { // an earlier write may still have the buffer
		return 0, err
	}
	w.buffer = append(w.buffer[:0], p...)
	own := w.buffer
	return blocking.Call(w.ctx, func() (int, error) { return w.stream.Write(own) })
}
