package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volkit/volkit/volume"
)

// copyStall is how long a copy may stand still, as it does while it is synced, before its create fails.
const copyStall = time.Minute

var errCopyCancelled = volume.Postpone(fmt.Errorf("%w: the copy was cancelled by a delete or a forced release", volume.ErrConflict))

// copier returns the job's plugin, if rec is a copy that may outlast a call.
func (j *job) copier(rec assetRecord) volume.Copier {
	plugin, _ := j.findPlugin()
	copier, _ := plugin.(volume.Copier)
	if rec.Kind == KindVolume && rec.Content == (volume.Source{}) {
		return nil
	}
	return copier
}

// callCreate makes the call that creates rec. A copy is followed for as long as it advances,
// unless it is interrupted or no longer wanted: then it is cancelled, and leaves nothing.
func (j *job) callCreate(op string, rec assetRecord, create func(context.Context, volume.Secret) error) error {
	copier := j.copier(rec)
	if copier == nil {
		return j.call(op, nil, rec.Secret, create)
	}
	if rec.Phase == StateDeleting {
		if j.cancelCopy(copier, rec.Key) {
			return errCopyCancelled
		}
		// A copy that has ended answers at once. One that the call starts afresh is not waited for.
		defer func(timeout time.Duration) { j.timeout = timeout }(j.timeout)
		j.timeout = min(j.timeout, j.m.cfg.ProbeTimeout)
	}
	var last volume.Progress
	advanced := time.Now()
	for {
		err := j.call(op, nil, rec.Secret, create)
		now, _ := j.record()
		if err != nil && (j.ctx.Err() != nil || now.Phase == StateDeleting) {
			if j.cancelCopy(copier, rec.Key) {
				return errCopyCancelled
			}
			return err
		}
		if !errors.Is(err, volume.ErrPending) {
			return err
		}
		progress, _ := copyProgress(copier, rec.Key)
		if progress != last {
			last = progress
			advanced = time.Now()
		}
		if time.Since(advanced) > max(copyStall, j.timeout) {
			return err
		}
		time.Sleep(minPoll) // in case the plugin answered at once
	}
}

// cancelCopy reports whether a copy was running, and nothing is left of it.
func (j *job) cancelCopy(copier volume.Copier, key string) bool {
	cancelled, err := askPlugin(j.m.ctx, j.m.cfg.StepTimeout, func(ctx context.Context) (bool, error) { return copier.CancelCopy(ctx, key) })
	return cancelled && err == nil
}

func copyProgress(copier volume.Copier, key string) (progress volume.Progress, err error) {
	defer catchPanic(&err)
	progress, _ = copier.CopyProgress(key)
	return progress, nil
}
