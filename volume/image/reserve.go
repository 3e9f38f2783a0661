package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// lengthen makes an image at least size long and, if it is reserved, gives it all that room. A failure leaves its length.
func (s *store) lengthen(ctx context.Context, it *item, size int64) error {
	info, err := os.Stat(it.image())
	if err != nil {
		return err
	}
	size = max(size, info.Size())
	if it.Reserved && allocated(info) < size {
		if err := s.checkRoom(ctx, it, size); err != nil {
			return err
		}
		if err := preallocate(ctx, it.image(), size); err != nil {
			_ = os.Truncate(it.image(), info.Size()) // frees what was taken past the end
			return cmp.Or(s.checkRoom(ctx, it, size), explainPreallocate(err))
		}
	}
	if size > info.Size() {
		if err := os.Truncate(it.image(), size); err != nil {
			return noRoom(err)
		}
	}
	it.size = size
	return nil
}

func explainPreallocate(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return volume.Refuse(fmt.Errorf("this filesystem cannot set room aside: give the class a dir on ext4 or xfs: %w", err))
	}
	return noRoom(err)
}

// checkRoom refuses a reserved image a size that its disk does not have free.
func (s *store) checkRoom(ctx context.Context, it *item, size int64) error {
	if !it.Reserved {
		return nil
	}
	info, err := os.Stat(it.image())
	if err != nil {
		return err
	}
	usage, err := s.Mounter.Usage(ctx, mount.UsageRequest{Path: it.dir})
	if err != nil {
		return err
	}
	needed := size - allocated(info)
	free := usage.Bytes.Available
	switch {
	case needed <= free:
		return nil
	case it.site.Pool != "":
		return verdict.Postponef(volume.ErrExhausted, "%dMi are needed, and the class's pool has %dMi free (%d bytes): ask for less, or raise its poolSize", (needed+mib-1)/mib, free/mib, free)
	}
	return verdict.Postponef(volume.ErrExhausted, "%dMi are needed, and the disk of %q has %dMi free (%d bytes): ask for less, or make room", (needed+mib-1)/mib, cmp.Or(it.site.Dir, s.Dir), free/mib, free)
}

// checkCanReserve refuses a filesystem that writes every change to a new place, where room that was set aside lasts for one write.
func (s *store) checkCanReserve(ctx context.Context, v *item) error {
	locator, ok := mount.AsLocator(s.Mounter)
	if !ok || !v.Reserved {
		return nil
	}
	location, err := locator.Locate(ctx, s.root(v.site.disk())) // a pool has no more room than its own disk keeps for it
	if err == nil && (location.FSType == "btrfs" || location.FSType == "zfs") {
		return verdict.Refusef(errors.ErrUnsupported, "%s cannot keep room reserved: give the class a dir on ext4 or xfs", location.FSType)
	}
	return err
}

// refill gives a reserved image the room that it has lost. The volume works without, so a failure is only logged.
func (s *store) refill(ctx context.Context, it *item) {
	if !it.Reserved {
		return
	}
	if err := s.lengthen(ctx, it, it.size); err != nil {
		s.Log().Warn("a reserved image lacks some of its room", slog.String("image", it.image()), logging.Error(err))
	}
}
