package prober

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/volume"
)

const (
	firstRetry, slowestRetry = 20 * time.Millisecond, 10 * time.Second
	// linger is how long a removed plugin stays open: a driver
	// that shuts down removes its socket first, and then finishes its calls.
	linger = 2 * time.Minute
)

// socket is one socket file. Another at the same path is another socket.
type socket struct {
	path string
	file fs.FileInfo
	stop context.CancelFunc
}

// registration is a plugin in the registry.
type registration struct {
	socket *socket
	name   string
	plugin volume.VolumePlugin
	remove func()
}

// sockets has a worker for each socket, so that a silent one delays no other.
type sockets struct {
	cfg      Config
	register func(volume.VolumePlugin) (func(), error)
	known    map[string]*socket // only update touches it
	workers  sync.WaitGroup
	rivalry  chan struct{} // asks for a scan when two sockets have one name

	mu   sync.Mutex
	live []*registration // oldest socket first
}

// update starts and stops workers, and reports whether any sockets share a name.
func (s *sockets) update(ctx context.Context, found listing) bool {
	// A killed driver leaves its socket. That matters only where it hides one that is served.
	rivals := s.rivals()
	for path, old := range s.known {
		file, there := found.sockets[path]
		// The time tells a new socket from the one whose inode it got.
		same := there && os.SameFile(file, old.file) && file.ModTime().Equal(old.file.ModTime())
		unseen := !there && slices.ContainsFunc(found.unread, func(dir string) bool { return paths.Within(filepath.Dir(path), dir) })
		if !same && !unseen || slices.Contains(rivals, old) && abandoned(path) {
			old.stop()
			delete(s.known, path)
		}
	}
	for path, file := range found.sockets {
		if s.known[path] == nil {
			present, stop := context.WithCancel(ctx)
			sock := &socket{path, file, stop}
			s.known[path] = sock
			s.workers.Go(func() { s.serve(ctx, present, sock) })
		}
	}
	return len(rivals) > 0
}

func abandoned(path string) bool {
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// rivals returns the sockets that hide an older one.
func (s *sockets) rivals() (newer []*socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := map[string]bool{}
	for _, r := range s.live {
		if seen[r.name] {
			newer = append(newer, r.socket)
		}
		seen[r.name] = true
	}
	return newer
}

// serve keeps sock registered while it is present. ctx is the prober's.
func (s *sockets) serve(ctx, present context.Context, sock *socket) {
	log := s.cfg.Slog.With(slog.String("socket", sock.path))
	trouble := once{log: log}
	for delay := firstRetry; present.Err() == nil; delay = min(2*delay, slowestRetry) {
		var plugins []volume.VolumePlugin
		err := s.cfg.Handshake(present, sock.path, func(p volume.VolumePlugin) error {
			plugins = append(plugins, p)
			return s.add(present, sock, p)
		})
		if err == nil {
			<-present.Done()
		}
		if s.drop(sock) && err == nil {
			sleep(ctx, linger)
		}
		for _, p := range plugins {
			if c, ok := p.(io.Closer); ok {
				_ = c.Close() // nothing uses it any more
			}
		}
		// A first failure is usual: a socket appears a moment before it is served.
		if delay > firstRetry && present.Err() == nil {
			trouble.warn("cannot register the driver; will keep trying", err)
		}
		sleep(present, delay)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (s *sockets) add(present context.Context, sock *socket, p volume.VolumePlugin) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := present.Err(); err != nil {
		return err
	}
	remove, err := s.register(p)
	if err != nil {
		return err
	}
	r := &registration{sock, p.GetPluginName(), p, remove}
	s.cfg.Slog.Info("driver registered", slog.String("driver", r.name), slog.String("socket", sock.path))
	at := len(s.live)
	for at > 0 && s.live[at-1].socket.file.ModTime().After(sock.file.ModTime()) {
		at--
	}
	// The registry prefers the latest registration, and handshakes end in any order.
	for _, newer := range s.live[at:] {
		if newer.name == r.name {
			if remove, err := s.register(newer.plugin); err == nil {
				newer.remove()
				newer.remove = remove
			}
		}
	}
	if slices.ContainsFunc(s.live, func(o *registration) bool { return o.name == r.name }) {
		select {
		case s.rivalry <- struct{}{}:
		default:
		}
	}
	s.live = slices.Insert(s.live, at, r)
	return nil
}

// drop ends sock's registrations, and reports whether it had any.
func (s *sockets) drop(sock *socket) (had bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = slices.DeleteFunc(s.live, func(r *registration) bool {
		if r.socket != sock {
			return false
		}
		r.remove()
		s.cfg.Slog.Info("driver removed", slog.String("driver", r.name), slog.String("socket", sock.path))
		had = true
		return true
	})
	return had
}
