package transfer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// RunRequest says what a command is to see. At most one of Snapshot and Overlay is set.
type RunRequest struct {
	Volume string
	// Snapshot gives it a read-only copy as of one instant. That is at the same path every time, by which backup tools
	// find their last run, and only in the command's own mount namespace, so several commands can each have theirs.
	Snapshot bool
	// Overlay gives it a fork, whose writes go when it ends.
	Overlay bool
	Options
}

// Process is a command that holds a volume.
type Process struct {
	cmd *exec.Cmd
	end func() error
}

// Start starts cmd with a volume as its working directory, and that path in $VOLKIT_PATH. For a block volume it sets only the latter.
// ctx is for getting the volume, and does not end the command. Wait must follow.
//
// The command keeps its volume from Reconcile and Prune for as long as it runs, even if this process is killed.
func Start(ctx context.Context, client *node.Client, cmd *exec.Cmd, req RunRequest) (*Process, error) {
	switch {
	case req.Snapshot && req.Overlay:
		return nil, verdict.Invalidf("ask for a snapshot or an overlay, not both")
	case cmd.Err != nil:
		return nil, cmd.Err
	}
	s, err := begin(client, "run", req.Options)
	if err != nil {
		return nil, err
	}
	if err := s.start(ctx, cmd, req); err != nil {
		return nil, errors.Join(err, s.end(ctx))
	}
	return &Process{cmd: cmd, end: func() error { return s.end(ctx) }}, nil
}

// Wait waits for the command, and then gives up the volume. The first error is that of exec.Cmd.Wait.
func (p *Process) Wait() (exited, released error) {
	exited = p.cmd.Wait()
	return exited, p.end()
}

func (s *session) start(ctx context.Context, cmd *exec.Cmd, req RunRequest) error {
	mnt, err := s.acquireForRun(ctx, req)
	if err != nil {
		return verdict.Wrap("run", req.Volume, err)
	}
	path := mnt.Path
	if req.Snapshot {
		path = filepath.Join(s.lease.Root, "run", pathName(req.Volume))
	}
	cmd.Env = append(cmd.Environ(), "VOLKIT_PATH="+path)
	if !mnt.Block {
		cmd.Dir = path
		cmd.Env = append(cmd.Env, "PWD="+path)
	}
	if path != mnt.Path {
		return withBind(mnt, path, func() error { return s.lease.Start(cmd) })
	}
	return s.lease.Start(cmd)
}

func (s *session) acquireForRun(ctx context.Context, req RunRequest) (manager.Mount, error) {
	if !req.Snapshot {
		return s.acquire(ctx, node.AcquireRequest{Volume: req.Volume, Overlay: req.Overlay})
	}
	details, err := s.describe(ctx, req.Volume)
	if err != nil {
		return manager.Mount{}, err
	}
	mnt, err := s.acquireCopy(ctx, req.Volume, details.Driver)
	if _, noCopy := errors.AsType[noCopyError](err); !noCopy {
		return mnt, err
	}
	// A volume that nobody writes is as good as a copy.
	mnt, inUse := s.acquireToRead(ctx, req.Volume, true)
	if inUse != nil {
		return mnt, errors.Join(err, inUse)
	}
	return mnt, nil
}

var plainName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,127}$`)

// pathName is the volume's own name where that can be a file's.
func pathName(volume string) string {
	if plainName.MatchString(volume) {
		return volume
	}
	return fmt.Sprintf("_%.16x", sha256.Sum256([]byte(volume)))
}
