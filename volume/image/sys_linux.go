package image

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// shows reports whether path is the device, or is on its filesystem. It does not wait for a hung mount.
func shows(path, device string) bool {
	var at, dev unix.Statx_t
	const flags = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT
	if unix.Statx(unix.AT_FDCWD, path, flags, unix.STATX_TYPE, &at) != nil || unix.Statx(unix.AT_FDCWD, device, flags, unix.STATX_TYPE, &dev) != nil {
		return false
	}
	if at.Mode&unix.S_IFMT == unix.S_IFBLK {
		return at.Rdev_major == dev.Rdev_major && at.Rdev_minor == dev.Rdev_minor
	}
	return at.Dev_major == dev.Rdev_major && at.Dev_minor == dev.Rdev_minor
}

// claimed reports whether a filesystem, in any mount namespace, or a tool has the device to itself.
func claimed(device string) (bool, error) {
	// A child forked meanwhile would prolong our own claim.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return false, f.Close()
}

// syncFilesystem makes a filesystem durable: through its mount point, or without one through its device.
func syncFilesystem(at, device string) error {
	if at == "" {
		return flush(device)
	}
	f, err := os.Open(at)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

// reflink gives errors.ErrUnsupported where the filesystem has none.
func reflink(dst, src *os.File) error {
	err := unix.IoctlFileClone(int(dst.Fd()), int(src.Fd()))
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTTY) {
		return errors.ErrUnsupported
	}
	return os.NewSyscallError("reflink", err)
}

// preallocate gives a file room for size bytes, and leaves its length. It goes in pieces,
// as xfs wants as much free as it is asked for, whatever the file has already.
func preallocate(ctx context.Context, path string, size int64) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	piece := int64(1 << 30)
	for at := int64(0); at < size && ctx.Err() == nil; {
		err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, at, min(piece, size-at))
		switch {
		case err == nil:
			at += piece
		case errors.Is(err, unix.ENOSPC) && piece > mib:
			piece /= 2
		case !errors.Is(err, unix.EINTR):
			return os.NewSyscallError("fallocate", err)
		}
	}
	return ctx.Err()
}

// nextData returns the first offset from there on that is in no hole, or false if there is none.
func nextData(path string, offset int64) (int64, bool) {
	f, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer func() { _ = f.Close() }()
	offset, err = f.Seek(offset, unix.SEEK_DATA)
	return offset, err == nil
}

// copySparse skips holes, and also runs of zeros such as a new xfs log.
func copySparse(ctx context.Context, dst, src *os.File, progress *meter) error {
	size, err := src.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var total int64
	err = eachExtent(ctx, src, func(start, end int64) error {
		total += end - start
		return nil
	})
	if err != nil {
		return err
	}
	progress.total.Store(max(total, 1)) // a copy with no progress at all could not be told from none

	const piece = 128 << 10
	buf := make([]byte, piece)
	zeros := make([]byte, piece)
	err = eachExtent(ctx, src, func(start, end int64) error {
		for at := start; at < end; at += piece {
			if err := ctx.Err(); err != nil {
				return err
			}
			chunk := buf[:min(piece, end-at)]
			if _, err := src.ReadAt(chunk, at); err != nil {
				return err
			}
			if !bytes.Equal(chunk, zeros[:len(chunk)]) {
				if _, err := dst.WriteAt(chunk, at); err != nil {
					return err
				}
			}
			// Reading ahead can turn preallocated room into data, so the total is only the least.
			done := progress.done.Load() + int64(len(chunk))
			progress.total.Store(max(total, done))
			progress.done.Store(done)
		}
		return nil
	})
	if err != nil {
		return err
	}
	_ = unix.Fadvise(int(src.Fd()), 0, 0, unix.FADV_DONTNEED) // its device reads past the cache
	return dst.Truncate(size)
}

// eachExtent calls f for each stretch of the file that is no hole.
func eachExtent(ctx context.Context, file *os.File, f func(start, end int64) error) error {
	for end := int64(0); ctx.Err() == nil; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		end, err = file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if err := f(start, end); err != nil {
			return err
		}
	}
	return ctx.Err()
}
