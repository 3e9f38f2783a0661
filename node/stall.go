package node

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"
)

const (
	defaultStallTimeout = 10 * time.Second
	// writeChunk is how much of an answer a client must take within the stall timeout.
	writeChunk = 32 << 10
)

// stallListener gives connections whose writes fail once the client stops reading.
// http.Server's WriteTimeout counts from the request, and so would cut long commands and event streams.
type stallListener struct {
	net.Listener
	timeout time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &stallConn{conn, l.timeout}, nil
}

type stallConn struct {
	net.Conn
	timeout time.Duration // or 0 for none
}

type connKey struct{}

// withConn is an http.Server's ConnContext, for allowStalls.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// allowStalls lets the client of a request read as slowly as it likes. Only the request's handler may call it.
func allowStalls(ctx context.Context) {
	if conn, ok := ctx.Value(connKey{}).(*stallConn); ok {
		conn.timeout = 0
		_ = conn.SetWriteDeadline(time.Time{}) // it fails only if the next write will
	}
}

func (c *stallConn) Write(data []byte) (int, error) {
	if c.timeout == 0 {
		return c.Conn.Write(data)
	}
	written := 0
	for chunk := range slices.Chunk(data, writeChunk) {
		if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// CloseWrite lets the server deliver a refusal to a client that is still sending.
func (c *stallConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
