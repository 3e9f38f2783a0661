package image

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const (
	// trimPiece is how much of a volume is trimmed under its lock at a time.
	trimPiece = 4 << 30
	// trimWorth is how much room a volume in use must have to give back before it is trimmed.
	trimWorth = 16 * mib
)

// trim gives back the room of the deleted files in the volume that is mounted at a path. It starts
// no piece after stop, if that is set. Only the stretches of the image that take room are looked at.
func (s *store) trim(ctx context.Context, id, at string, stop time.Time) error {
	trimmer, ok := mount.AsTrimmer(s.Mounter)
	for offset := int64(0); ok && (stop.IsZero() || time.Now().Before(stop)); offset += trimPiece {
		err := s.with(ctx, volumes, id, func(v *item) (err error) {
			offset, ok = nextData(v.image(), offset)
			ok = ok && s.canTrim(ctx, v, at)
			if !ok {
				return nil
			}
			return trimmer.Trim(ctx, mount.TrimRequest{Path: at, Offset: offset, Length: trimPiece})
		})
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *store) canTrim(ctx context.Context, v *item, at string) bool {
	if v.Reserved || v.block() {
		return false
	}
	if _, err := s.deviceAt(ctx, v, at); err != nil {
		return false
	}
	info, err := s.Mounter.Inspect(ctx, at)
	return err == nil && info.Mounted && !info.ReadOnly
}

// trimBeforeUnmount leaves half of the call's time for the unmount, which no failure here may prevent.
func (s *store) trimBeforeUnmount(ctx context.Context, id, at string) {
	var stop time.Time
	if deadline, ok := ctx.Deadline(); ok {
		stop = time.Now().Add(time.Until(deadline) / 2)
	}
	s.slack.Delete(id)
	if err := s.trim(ctx, id, at, stop); err != nil && !errors.Is(err, volume.ErrNotFound) {
		s.Log().Info("cannot give back the room of deleted files", slog.String("volume", id), logging.Error(err))
	}
}

// trimIfWorthwhile goes by a volume's slack: the room that its image takes beyond what its filesystem uses.
// Deleting files raises it. Some of it is the filesystem's own overhead, of either sign, so only a rise counts.
func (s *store) trimIfWorthwhile(ctx context.Context, v *item, at string) error {
	slack, err := s.slackOf(ctx, v, at)
	if err != nil {
		return err
	}
	var least int64
	if known, ok := s.slack.Load(v.id); ok {
		least = known.(int64)
	}
	if slack-least < trimWorth {
		s.slack.Store(v.id, min(slack, least))
		return nil
	}
	if err := s.trim(ctx, v.id, at, time.Time{}); err != nil {
		return err
	}
	after, err := s.slackOf(ctx, v, at)
	if err != nil {
		return err
	}
	s.slack.Store(v.id, after)
	return nil
}

func (s *store) slackOf(ctx context.Context, v *item, at string) (int64, error) {
	usage, err := s.Mounter.Usage(ctx, mount.UsageRequest{Path: at})
	if err != nil {
		return 0, err
	}
	info, err := os.Stat(v.image())
	if err != nil {
		return 0, err
	}
	return allocated(info) - usage.Bytes.Used, nil
}
