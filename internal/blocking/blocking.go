// Package blocking bounds calls that cannot be cancelled, such as an open or a read of a pipe whose other end has stalled.
package blocking

import "context"

// Call runs f in a goroutine, which it leaves behind if ctx ends first.
func Call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f()
		done <- outcome{value, err}
	}()
	select {
	case result := <-done:
		return result.value, result.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
