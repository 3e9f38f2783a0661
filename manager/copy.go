package manager

import (
	"context"
	"errors"
	"time"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/plugincall"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// copyStall is how long a copy may stand still, as it does while it is synced, before its create fails.
const copyStall = time.Minute

var errCopyCancelled = verdict.Postponef(volume.ErrConflict, "the copy was cancelled by a delete or a forced release")

// copierOf returns an asset's plugin, if the asset is a copy that may outlast a call.
func (e *env) copierOf(rec *record.Asset) volume.Copier {
	if !rec.IsCopy() {
		return nil
	}
	plugin, _ := e.plugins.FindPluginByName(rec.Plugin)
	copier, _ := plugin.(volume.Copier)
	return copier
}

func (e *env) copyProgress(copier volume.Copier, key string) (progress volume.Progress, err error) {
	defer plugincall.Recover(e.log, &err)
	progress, _ = copier.CopyProgress(key)
	return progress, nil
}

// callCreate makes the call that creates rec. A copy is followed for as long as it advances,
// unless it is interrupted or no longer wanted: then it is cancelled, and leaves nothing.
func (op *assetOperation) callCreate(name string, rec *record.Asset, create plugincall.Func) error {
	copier := op.copierOf(rec)
	if copier == nil {
		return op.callPlugin(name, rec, create)
	}
	if rec.Phase == record.Deleting {
		if op.cancelCopy(copier, rec) {
			return errCopyCancelled
		}
		// A copy that has ended answers at once. One that the call starts afresh is not waited for.
		timeout := op.calls.Timeout
		op.calls.Timeout = min(timeout, op.cfg.ProbeTimeout)
		defer func() { op.calls.Timeout = timeout }()
	}
	var last volume.Progress
	lastAdvance := time.Now()
	for {
		err := op.callPlugin(name, rec, create)
		if err == nil {
			return nil
		}
		unwanted := op.owner.Context().Err() != nil || op.assets.read(op.asset).Phase == record.Deleting
		if unwanted && op.cancelCopy(copier, rec) {
			return errCopyCancelled
		}
		if unwanted || !errors.Is(err, volume.ErrPending) {
			return err
		}
		progress, _ := op.copyProgress(copier, rec.Key)
		if progress != last {
			last = progress
			lastAdvance = time.Now()
		}
		if time.Since(lastAdvance) > max(copyStall, op.calls.Timeout) {
			return err
		}
		sleep(op.owner.Context(), minPoll, nil) // in case the plugin answered at once
	}
}

// cancelCopy reports whether a copy was running, and nothing is left of it. It outlives an interruption.
func (op *assetOperation) cancelCopy(copier volume.Copier, rec *record.Asset) bool {
	cancelled, err := ask(op.withValuesOf(op.caller), op.env, describeAssetStep("cancel-copy", rec), op.cfg.StepTimeout, func(ctx context.Context) (bool, error) {
		return copier.CancelCopy(ctx, rec.Key)
	})
	return cancelled && err == nil
}
