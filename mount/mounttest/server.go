package mounttest

import (
	"context"
	"sync"

	"github.com/volkit/volkit/mount"
)

// Server is the daemon behind a mount from MountServer. Its state shows in every bind of that mount.
type Server struct {
	mu      sync.Mutex
	resumed chan struct{} // not nil while hung
	dead    bool
	stop    func() // frees what the kernel's server holds
}

// Hang stops the server from answering: Probe gives mount.ErrHung, and file operations wait.
func (s *Server) Hang() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed == nil && !s.dead {
		s.resumed = make(chan struct{})
	}
}

// Resume undoes Hang. It does not revive a server that was killed.
func (s *Server) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
}

// Kill ends the server and leaves its mounts: Probe gives mount.ErrDead.
func (s *Server) Kill() {
	s.mu.Lock()
	stop := s.stop
	s.dead, s.stop = true, nil
	s.mu.Unlock()
	s.Resume()
	if stop != nil {
		stop()
	}
}

// state gives nil, mount.ErrDead or mount.ErrHung. A filesystem without a server always works.
func (s *Server) state() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.dead:
		return mount.ErrDead
	case s.resumed != nil:
		return mount.ErrHung
	}
	return nil
}

// wait reports whether a hang ended before ctx did.
func (s *Server) wait(ctx context.Context) bool {
	s.mu.Lock()
	resumed := s.resumed
	s.mu.Unlock()
	if resumed == nil {
		return true
	}
	select {
	case <-resumed:
		return true
	case <-ctx.Done():
		return false
	}
}
