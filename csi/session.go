package csi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// window is gRPC's flow-control window. A fixed one spares the pings that would size it.
const window = 1 << 20

// session is one connection and what was learnt over it. Its gRPC channel can never
// make another connection, so no call reaches a driver that the answers were not about.
type session struct {
	link    *link
	conn    *net.UnixConn
	raw     syscall.RawConn
	file    fileID
	channel *grpc.ClientConn
	facts   facts

	// ctx ends when the link closes, or when the session is retired and its last user has left.
	ctx     context.Context
	cancel  context.CancelFunc
	users   atomic.Int64
	retired atomic.Bool
}

// newSession returns a session with one user.
func newSession(ctx context.Context, l *link, conn *net.UnixConn, file fileID) (*session, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &session{link: l, conn: conn, raw: raw, file: file}
	s.users.Store(1)
	var dialled atomic.Bool
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithAuthority("localhost"),
		grpc.WithUserAgent("volkit"),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
	}
	// These come last, so that no option of the user's ties the channel to another connection.
	fixed := []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if dialled.Swap(true) {
				s.retire()
				return nil, errLost
			}
			return sessionConn{conn, s}, nil
		}),
		grpc.WithNoProxy(),
		// Long enough that the handshake's own timeout comes first.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 2 * l.plugin.timeout}),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
	}
	s.channel, err = grpc.NewClient("passthrough:///localhost", slices.Concat(defaults, l.plugin.dialOptions, fixed)...)
	if err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s, nil
}

// sessionConn retires its session when gRPC gives the connection up.
type sessionConn struct {
	*net.UnixConn
	session *session
}

func (c sessionConn) Close() error {
	c.session.retire()
	return c.UnixConn.Close()
}

// acquire reports whether s, which may be nil, can take a step. If so, release must follow.
func (s *session) acquire() bool {
	if s == nil {
		return false
	}
	s.users.Add(1)
	if s.retired.Load() || s.stale() {
		s.retire()
		s.release()
		return false
	}
	return true
}

// stale asks the kernel, because gRPC learns of a closed connection a moment late, and never
// of a new socket beside a driver that lingers. A socket that was only removed still serves.
func (s *session) stale() bool {
	if now := identify(s.link.path); now != s.file && now != (fileID{}) {
		return true
	}
	var gone bool
	err := s.raw.Control(func(fd uintptr) { gone = hungUp(fd) })
	return gone || err != nil
}

func (s *session) release() {
	if s.users.Add(-1) == 0 && s.retired.Load() {
		s.cancel()
	}
}

// retire turns new steps away, and lets those in flight learn their outcome.
func (s *session) retire() {
	s.retired.Store(true)
	if s.users.Load() == 0 {
		s.cancel()
	}
}

func (s *session) closeWhenDone() {
	<-s.ctx.Done()
	_ = s.conn.Close() // first, or gRPC waits seconds to say goodbye to a driver that does not read
	_ = s.channel.Close()
}

// invoke makes one call about a volume, or about none if about is zero.
func (s *session) invoke(ctx context.Context, method string, req, reply proto.Message, about subject, opts ...grpc.CallOption) error {
	var start time.Time
	log := s.link.plugin.log.Load()
	debug := log.Enabled(ctx, slog.LevelDebug)
	if debug {
		start = time.Now()
	}
	// gRPC fills in the peer only for a call that got a stream.
	var to peer.Peer
	err := s.channel.Invoke(ctx, method, req, reply, append(opts, grpc.Peer(&to))...)
	if debug {
		log.Debug("CSI call", slog.String("endpoint", s.link.endpoint), slog.String("rpc", path.Base(method)),
			slog.String("handle", handleOf(about.spec)), slog.String("code", status.Code(err).String()), slog.Duration("took", time.Since(start)))
	}
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case to.Addr != nil:
		return replyError(method, status.Convert(err), about)
	case errors.Is(context.Cause(s.ctx), errClosed):
		return s.link.unavailable(errClosed)
	case code == codes.DeadlineExceeded:
		return ended(context.DeadlineExceeded)
	case ctx.Err() != nil:
		return ended(ctx.Err())
	case code == codes.Unavailable:
		s.retire()
		return s.link.unavailable(fmt.Errorf("%w: %s", errLost, about.scrub(status.Convert(err).Message())))
	}
	return invalid("gRPC cannot send the call: %s", about.scrub(status.Convert(err).Message()))
}
