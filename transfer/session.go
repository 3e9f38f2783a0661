package transfer

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// Options are the settings that all transfers share. Every field may be zero.
type Options struct {
	// Timeout bounds each call to the node, such as an acquire. The data may take any time.
	Timeout time.Duration
	// OnProgress is told how many bytes have been moved, and of how many if that is known. It is called often.
	OnProgress func(volume.Progress)
	// OnWarning is told of each file that an export leaves out or that changed while it was read, and of attributes that an import leaves out.
	OnWarning func(message string)
}

// Result describes a finished export or import.
type Result struct {
	Volume string `json:"volume"`
	Block  bool   `json:"block"`
	// Bytes counts the data of the files, or of the device.
	Bytes int64 `json:"bytes"`
	// Size is the volume's, if it is known. Class is set by an import.
	Size  int64  `json:"size,omitempty"`
	Class string `json:"class,omitempty"`
}

// clearUpTimeout bounds clearing up, which goes on after a cancellation, unless Options.Timeout is longer.
const clearUpTimeout = 2 * time.Minute

// session is one transfer's use of a node.
type session struct {
	Options
	client *node.Client
	lease  *node.Lease
}

func begin(client *node.Client, purpose string, opts Options) (*session, error) {
	lease, err := client.Lease(purpose)
	if err != nil {
		return nil, err
	}
	return &session{Options: opts, client: client, lease: lease}, nil
}

func (s *session) end(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(clearUpTimeout, s.Timeout))
	defer cancel()
	return s.lease.End(ctx)
}

// startOver clears up all that the session has made, and goes on under a new lease.
func (s *session) startOver(ctx context.Context, purpose string) error {
	lease, err := s.client.Lease(purpose)
	if err != nil {
		return err
	}
	err = s.end(ctx)
	s.lease = lease
	return err
}

// call makes one call of the client, under the timeout.
func call[Req, Res any](ctx context.Context, s *session, method func(context.Context, Req) (Res, error), req Req) (Res, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	res, err := method(ctx, req)
	if err != nil {
		err = leaseCallError{err}
	}
	return res, err
}

// leaseCallError does not name the session's lease as its subject, since that means nothing to the user.
type leaseCallError struct{ error }

var leaseSubject = regexp.MustCompile(`^([a-z ]+) "volkit-[a-z]+-lease-[^"]*":`)

func (e leaseCallError) Error() string { return leaseSubject.ReplaceAllString(e.error.Error(), "$1:") }
func (e leaseCallError) Unwrap() error { return e.error }

func (s *session) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.Timeout > 0 {
		return context.WithTimeout(ctx, s.Timeout)
	}
	return context.WithCancel(ctx)
}

// counter returns a function that keeps result.Bytes up to date, and passes the progress on.
func (s *session) counter(result *Result, total int64) func(int64) {
	return func(done int64) {
		result.Bytes = done
		if s.OnProgress != nil {
			s.OnProgress(volume.Progress{Done: done, Total: total})
		}
	}
}

// acquire holds a volume for the lease.
func (s *session) acquire(ctx context.Context, req node.AcquireRequest) (manager.Mount, error) {
	req.Workload = s.lease.Name
	return call(ctx, s, s.client.Acquire, req)
}

// acquireToRead also takes a block device that its driver cannot make read-only, if the lease can have that to itself.
func (s *session) acquireToRead(ctx context.Context, name string, excludeWriters bool) (manager.Mount, error) {
	mnt, err := s.acquire(ctx, node.AcquireRequest{Volume: name, ReadOnly: true, ExcludeWriters: excludeWriters})
	if !errors.Is(err, errors.ErrUnsupported) {
		return mnt, err
	}
	details, _ := s.describe(ctx, name)
	alone := details.AccessMode == volume.ReadWriteOnce || details.AccessMode == volume.ReadWriteOncePod
	if !details.Block || !alone {
		return mnt, err
	}
	return s.acquire(ctx, node.AcquireRequest{Volume: name})
}

func (s *session) describe(ctx context.Context, name string) (node.Description, error) {
	return call(ctx, s, s.client.Describe, node.DescribeRequest{Volume: name})
}

// noCopyError means that neither way to copy a volume can be used.
type noCopyError struct {
	// obstacles are what the user could remove, such as a full disk. It may be nil.
	obstacles error
}

func (e noCopyError) Unwrap() error { return e.obstacles }

func (e noCopyError) Error() string {
	const text = "neither a snapshot nor a clone of it can be made"
	if e.obstacles == nil {
		return text
	}
	return text + ": " + e.obstacles.Error()
}

// acquireCopy holds a temporary copy of a volume as it is at one instant. driver is the volume's.
func (s *session) acquireCopy(ctx context.Context, name, driver string) (manager.Mount, error) {
	// CSI promises one instant only for a snapshot. The image plugin does for a clone too, which is half the work.
	ways := []func(context.Context, string) error{s.restoreSnapshot, s.clone}
	if driver == image.Name {
		ways = []func(context.Context, string) error{s.clone, s.restoreSnapshot}
	}
	var obstacles []error
	for _, makeCopy := range ways {
		err := makeCopy(ctx, name)
		if err == nil {
			return s.acquireToRead(ctx, s.lease.Name, false)
		}
		if volume.MayHaveHappened(err) || ctx.Err() != nil || errors.Is(err, volume.ErrNotFound) {
			return manager.Mount{}, err
		}
		// Any other refusal says that the volume is not of a kind to be copied, with advice that is meant for another command.
		if volume.Retryable(err) || errors.Is(err, volume.ErrExhausted) {
			obstacles = append(obstacles, err)
		}
	}
	return manager.Mount{}, noCopyError{errors.Join(obstacles...)}
}

func (s *session) clone(ctx context.Context, name string) error {
	_, err := call(ctx, s, s.client.Create, node.CreateRequest{Volume: s.lease.Name, FromVolume: name})
	return err
}

func (s *session) restoreSnapshot(ctx context.Context, name string) error {
	if _, err := call(ctx, s, s.client.CreateSnapshot, node.SnapshotRequest{Volume: name, Snapshot: s.lease.Name}); err != nil {
		return err
	}
	_, err := call(ctx, s, s.client.Create, node.CreateRequest{Volume: s.lease.Name, FromSnapshot: s.lease.Name})
	return err
}
