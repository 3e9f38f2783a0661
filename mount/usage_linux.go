package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sectorSize is the unit of sysfs's sizes and of stat's blocks, whatever the device's own.
const sectorSize = 512

func (k *kernel) Usage(ctx context.Context, req UsageRequest) (Usage, error) {
	usage, err := k.usage(ctx, req)
	if err != nil {
		return Usage{}, pathError("measure", req.Path, diagnose(ctx, err))
	}
	return usage, nil
}

func (k *kernel) usage(ctx context.Context, req UsageRequest) (Usage, error) {
	target, err := k.findProbeTarget(ctx, req.Path)
	if err != nil {
		return Usage{}, err
	}
	if target.kind == BlockDevice {
		return blockDeviceUsage(target.device)
	}
	buf, err := run(ctx, &k.calls, target.key, "", func() (*unix.Statfs_t, error) { return statfs(req.Path, target.local) })
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{
		Bytes:  amountOf(buf.Blocks, buf.Bfree, buf.Bavail, uint64(cmp.Or(buf.Frsize, buf.Bsize))),
		Inodes: amountOf(buf.Files, buf.Ffree, buf.Ffree, 1),
	}
	if !req.Walk {
		return usage, nil
	}
	// A key of its own, so that a long walk does not make the mount look hung to Probe.
	target.key.class, target.key.path = "walk", req.Path
	return run(ctx, &k.calls, target.key, "", func() (Usage, error) { return k.countTree(ctx, req.Path, usage) })
}

// amountOf saturates, as some servers report "unlimited" as the largest number there is.
func amountOf(total, free, available, unit uint64) Amount {
	scale := func(n uint64) int64 {
		if high, low := bits.Mul64(n, unit); high == 0 && low <= math.MaxInt64 {
			return int64(low)
		}
		return math.MaxInt64
	}
	return Amount{Total: scale(total), Used: scale(total - min(free, total)), Available: scale(available)}
}

// blockDeviceUsage asks sysfs, since opening a device can block.
func blockDeviceUsage(device uint64) (Usage, error) {
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/size", unix.Major(device), unix.Minor(device)))
	if err != nil {
		return Usage{}, errors.New("cannot read the device's size: " + err.Error()) // lest it read as a missing path
	}
	sectors, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return Usage{Bytes: Amount{Total: sectors * sectorSize}}, err
}

// countTree returns usage with what the tree at path takes up as its Used.
func (k *kernel) countTree(ctx context.Context, path string, usage Usage) (Usage, error) {
	root, err := openAt(unix.AT_FDCWD, path, unix.O_PATH)
	if err != nil {
		return Usage{}, err
	}
	defer closeFD(root)
	var stat unix.Stat_t
	if err := fstat(root, &stat); err != nil {
		return Usage{}, err
	}
	usage.Bytes.Used, usage.Inodes.Used = stat.Blocks*sectorSize, 1
	if !isDir(&stat) {
		return usage, nil
	}
	linked := map[[2]uint64]bool{}
	err = k.eachBeneath(ctx, "measure", path, root, func(_ int, stat *unix.Stat_t) error {
		if !isDir(stat) && stat.Nlink > 1 {
			id := [2]uint64{uint64(stat.Dev), stat.Ino} //nolint:unconvert // narrower on some architectures
			if linked[id] {
				return nil
			}
			linked[id] = true
		}
		usage.Bytes.Used += stat.Blocks * sectorSize
		usage.Inodes.Used++
		return nil
	})
	return usage, err
}
