package transfer

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"

	"github.com/volkit/volkit/archive"
)

// Volumes of one size differ in what they hold, by their filesystem and by the size at which that was made, and a
// directory can hold more than its volume states. So an export tells what its files take, and an import checks that.

// room is what a filesystem says of itself. One that sets no limit on files counts none.
type room struct {
	total, free, freeFiles int64
	used                   archive.Usage
}

// isVolume reports whether the filesystem is that of a volume of this size, and not a disk on which that is a directory.
func (r room) isVolume(size int64) bool { return r.total > 0 && r.total <= size }

// countsOwnFiles is false for a directory under a quota, which tells of its own bytes but of the whole disk's inodes.
func (r room) countsOwnFiles() bool { return r.used.Files+r.freeFiles <= r.total/inodeSize }

const (
	usualBlock = 4096
	// inodeSize is what xfs takes for each file. ext4 has set that aside, and does not count it as used.
	inodeSize = 512
	// spare is the share that is added to a size which rests on an estimate.
	spare = 0.05
)

// usageOf measures a volume's files. It is an estimate, so it leaves failures for the export itself to meet.
func usageOf(ctx context.Context, dir string, size int64) archive.Usage {
	if r, err := roomAt(dir); err == nil && r.isVolume(size) && r.countsOwnFiles() {
		return r.used
	}
	usage := archive.Usage{BlockSize: usualBlock}
	_ = filepath.WalkDir(dir+"/", func(_ string, entry fs.DirEntry, err error) error { // the slash follows a link
		if err != nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			usage.Files++
			usage.Bytes += taken(info)
		}
		return ctx.Err()
	})
	return usage
}

// sizeToTry returns the size of an export's volume or, if that tells none or too little, one from what it holds. It may be 0.
func sizeToTry(in *archive.Reader) int64 {
	if in.Usage == (archive.Usage{}) || in.Size > 0 && in.Size >= in.Usage.Bytes {
		return in.Size
	}
	return roundUp(in.Usage.Bytes+in.Usage.Bytes/4+16*mib, mib)
}

// sizeToFit returns size if a new volume of it, which has this room, holds the files. Otherwise it returns a larger one.
func (r room) sizeToFit(usage archive.Usage, size int64) int64 {
	if !r.isVolume(size) { // no size would give it more
		return size
	}
	perFile := inodeSize + max(0, min(r.used.BlockSize, usualBlock)-usage.BlockSize) // a larger block is only the size of a transfer, as on NFS
	factor := float64(usage.Bytes+usage.Files*perFile) / float64(cmp.Or(r.free, r.total))
	if r.freeFiles > 0 {
		factor = max(factor, float64(usage.Files)/float64(r.freeFiles))
	}
	if factor <= 1 {
		return size
	}
	return roundUp(int64(float64(size)*(factor+spare)), mib)
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
