package csi

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// link is one endpoint, and the connection to it if there is one.
type link struct {
	plugin   *Plugin
	endpoint string
	path     string
	current  atomic.Pointer[session]

	// mu is for connecting and closing. No call on a working connection takes it, nor does any of workers.
	mu      sync.Mutex
	ctx     context.Context // the parent of every session since the last close
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
}

var (
	// errLost marks a step that did nothing because its connection had gone.
	errLost   = errors.New("the connection was lost")
	errClosed = errors.New("the plugin was closed")
)

// do runs step on a connection to the right driver. If that connection turns out to have
// gone, the whole step runs once more, so that the new driver's capabilities decide it.
func (l *link) do(ctx context.Context, step func(*session) error) error {
	if l.plugin.err != nil {
		return l.plugin.err
	}
	err := l.try(ctx, step)
	if errors.Is(err, errLost) {
		err = l.try(ctx, step)
	}
	return err
}

func (l *link) try(ctx context.Context, step func(*session) error) error {
	if err := ctx.Err(); err != nil {
		return ended(err)
	}
	s := l.current.Load()
	if !s.acquire() {
		var err error
		if s, err = l.connect(); err != nil {
			return l.unavailable(err)
		}
	}
	defer s.release()

	id, err := s.identity(ctx)
	if want := l.plugin.name; err == nil && want != "" && id.name != want {
		err = invalid("the driver at %q is %q, not %q: correct the name or the endpoint", l.endpoint, id.name, want)
	}
	if err != nil {
		if ctx.Err() == nil { // else only this caller gave up
			s.retire()
		}
		return err
	}
	return step(s)
}

// connect returns an acquired session. Connecting to a UNIX socket never waits for its server.
func (l *link) connect() (*session, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.current.Load(); s.acquire() {
		return s, nil
	}
	// Looking first means that a socket replaced just now costs a reconnect, and is not missed.
	file := identify(l.path)
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: l.path})
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err // without the path, which the caller adds
		}
		return nil, err
	}
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(context.Background())
	}
	s, err := newSession(l.ctx, l, conn, file)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	l.workers.Go(s.closeWhenDone)
	l.current.Store(s)
	return s, nil
}

// spawn runs work in a goroutine that close waits for. Once ctx, which
// is a session's, has ended, work fails at once and needs none.
func (l *link) spawn(ctx context.Context, work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		work()
		return
	}
	l.workers.Go(work)
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		return
	}
	l.current.Store(nil)
	l.cancel(errClosed)
	l.ctx = nil
	l.workers.Wait()
}
