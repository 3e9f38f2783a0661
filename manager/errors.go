package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// Causes that are the manager's own. Its errors also wrap those of packages volume, mount and registry.
var (
	// ErrLocked means that another manager has the root open.
	ErrLocked = store.ErrLocked
	// ErrClosed means that Close was called.
	ErrClosed = store.ErrClosed
	// ErrDamaged means that the state file, or one volume's record in it, is missing or unreadable.
	ErrDamaged = store.ErrDamaged
	// ErrNeedsRebuild comes with ErrDamaged when the state file as a whole is lost, and Config.Rebuild is the way back.
	ErrNeedsRebuild = errors.New("rebuild the state once")
	// ErrVersion means that the state file has a later format. It is left untouched.
	ErrVersion = store.ErrVersion
	// ErrNotMounted means that a plugin reported success and the kernel does not show the volume.
	ErrNotMounted = errors.New("the volume is not mounted")
	// ErrStillMounted means that a mount is left where teardown needs none.
	ErrStillMounted = errors.New("a mount is left behind")
	// ErrForeignMount means that something else has been mounted in a volume's place.
	ErrForeignMount = errors.New("something else is mounted")
)

var (
	errVolumeDamaged = verdict.Refusef(ErrDamaged, "the volume's records are incomplete: acquire it again to adopt its mounts, or force the release")
	errAssetDamaged  = verdict.Refusef(ErrDamaged, "the record is unreadable: find the volume or snapshot in the storage system, then force the delete to forget it")
)

// opError names the public operation that failed, and its subject: the user's text, cut to a sane length.
func opError(op, subject string, err error) error {
	if err == nil {
		return nil
	}
	return verdict.Wrap(op, fmt.Sprintf("%.256s", subject), err)
}

// noAnswer reports whether err tells nothing about the volume, as the plugin never got to judge the call.
func noAnswer(err error) bool {
	return verdict.IsAny(err, volume.ErrUnavailable, volume.ErrPending, context.DeadlineExceeded, context.Canceled, ErrClosed)
}
