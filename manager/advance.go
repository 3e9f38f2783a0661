package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/volkit/volkit/volume"
)

// drive takes a as far as its phase asks, for a caller that has counted itself in a.waiting.
func (m *Manager) drive(ctx context.Context, a *asset, force bool) error {
	var ticket uint64
	var finished bool
	m.locked(func() { m.pin(a.v); ticket, finished = a.ticket, a.Phase == StateReady })
	err := m.store.Wait(ctx, ticket)
	if err == nil && !finished {
		err = m.run(ctx, a.v, func(j *job) error { return j.advance(force) })
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unpin(a.v)
	if a.waiting--; err != nil && !a.tried && !a.gone && a.waiting == 0 {
		a.gone = true
		m.saveAsset(a, nil)
		return harmless(err)
	}
	m.nudge()
	return err
}

// record returns a copy of the job's asset as it is now, or false if it is gone.
func (j *job) record() (rec assetRecord, ok bool) {
	j.m.locked(func() { rec, ok = j.v.asset.assetRecord, !j.v.asset.gone })
	return rec, ok
}

func (j *job) updateAsset(v *vol, f func(*asset)) {
	j.m.locked(func() {
		f(j.v.asset)
		j.m.saveAsset(j.v.asset, v)
	})
}

// advance makes the calls that the job's asset is owed. To delete what may or
// may not have been created, it repeats the create, which gives the handle.
func (j *job) advance(force bool) error {
	m, a := j.m, j.v.asset
	if force {
		j.hurry()
	}
	var stuck error
	defer func() {
		if stuck != nil {
			j.announce(EventStuck, nil, stuck)
		}
	}()
	var ticket uint64
	var build, first, unwanted bool
	m.locked(func() {
		unwanted = a.Phase == StateDeleting
		build = !a.gone && (a.Phase == StateCreating || unwanted && a.Handle == "" && a.tried)
		ticket, first, a.tried = a.ticket, !a.tried, a.tried || build
	})
	err := volume.Postpone(m.store.Wait(m.ctx, ticket))
	var verdict error // on a reply that arrived and is of no use
	if build && err == nil {
		verdict, err = j.build()
	}
	if errors.Is(err, errCopyCancelled) {
		j.updateAsset(nil, func(a *asset) { a.gone, a.why = true, err })
		if unwanted {
			return nil
		}
		return err
	}
	if build && first && err != nil && !volume.MayHaveHappened(err) {
		j.updateAsset(nil, func(a *asset) { a.gone, a.why = true, err })
		return err
	}
	if verdict != nil {
		j.updateAsset(nil, func(a *asset) { a.why, a.Trouble = verdict, &trouble{Cause: verdict.Error()} })
	}
	if rec, ok := j.record(); ok && err == nil && rec.Phase == StateDeleting {
		err = j.destroy(rec, force)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case a.gone && unwanted:
		return nil
	case a.gone:
		return verdict
	case err == nil && a.Trouble == nil:
		return nil
	case err == nil:
		a.Trouble = nil
	case force && m.ctx.Err() == nil:
		m.log.Warn("forgetting what could not be deleted", zap.String("driver", a.Plugin), zap.String("key", a.Key), zap.String("handle", a.Handle), zap.Error(err))
		a.keep(err.Error())
		a.gone, err = true, nil
	case a.undo != "" && !volume.MayHaveHappened(err):
		a.Phase, a.undo = a.undo, ""
	default:
		wasStuck := a.Trouble != nil && a.Trouble.Stuck
		a.undo, a.Trouble = "", m.worsen(a.Trouble, err, true)
		if a.Trouble.Stuck && !wasStuck {
			stuck = err
		}
		err = owing(errors.Join(verdict, err))
	}
	m.saveAsset(a, nil)
	return err
}

func (j *job) build() (verdict, err error) {
	rec, _ := j.record()
	err = j.holding(rec.SourceKeys, func() (err error) {
		if rec.Kind == KindVolume {
			verdict, err = j.createVolume(rec)
		} else {
			verdict, err = j.createSnapshot(rec)
		}
		return err
	})
	return verdict, err
}

// holding runs f with the turns of the given volumes as well. An asset's
// turn comes before any volume's, and volumes in key order, so jobs cannot deadlock.
func (j *job) holding(keys []string, f func() error) error {
	m := j.m
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		v := m.pinKey(key)
		inner, err := m.takeTurn(j.caller, v)
		if m.locked(func() { m.unpin(v) }); err != nil {
			return volume.Postpone(fmt.Errorf("the volume is busy: %w", err))
		}
		m.locked(func() { inner.owner, j.held = j, append(j.held, inner) })
		defer inner.end()
		defer m.locked(func() { j.held = j.held[:len(j.held)-1] })
	}
	return f()
}
