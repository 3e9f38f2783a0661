package mount

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

func (k *kernel) Examine(ctx context.Context, device string) (Content, error) {
	content, err := atPath(ctx, k, "change", device, func(path string) (Content, error) {
		disk, err := openDisk(path)
		if err != nil {
			return Content{}, err
		}
		defer closeFile(disk)
		size, err := disk.Seek(0, io.SeekEnd)
		if err != nil {
			return Content{}, err
		} else if size == 0 { // such as a drive without its medium
			return Content{Description: "no bytes at all"}, nil
		}
		switch blank, err := isBlank(ctx, disk, size); {
		case err != nil:
			return Content{}, err
		case blank:
			return Content{Size: size, Blank: true, Description: "only zeros"}, nil
		}
		content, err := identify(ctx, disk)
		content.Size = size
		return content, err
	})
	return content, pathError("examine", device, err)
}

// openDisk opens a block device or an image file for reading.
func openDisk(path string) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFBLK && kind != unix.S_IFREG {
		return nil, invalid("it is neither a block device nor a regular file")
	}
	return os.Open(path)
}

var zeros [64 << 10]byte

// isBlank reads all of a disk but its holes. No probe could stand in for that: to blkid,
// a filesystem that lost its first superblock looks the same as an empty disk.
func isBlank(ctx context.Context, disk *os.File, size int64) (bool, error) {
	if file := backingFile(disk); file != nil {
		defer closeFile(file)
		disk = file
	}
	const chunk = int64(len(zeros))
	data := make([]byte, chunk)
	for at := int64(0); at < size; at += chunk {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		// A device knows no holes, and answers with another error or the same offset.
		if next, err := disk.Seek(at, unix.SEEK_DATA); isAny(err, unix.ENXIO) || next >= size {
			end, err := disk.Seek(0, io.SeekEnd)
			return end >= size, err // unless the disk shrank or went away
		} else if err == nil {
			at = next
		}
		n := min(chunk, size-at)
		if _, err := disk.ReadAt(data[:n], at); err != nil || !bytes.Equal(data[:n], zeros[:n]) {
			return false, err
		}
	}
	return true, nil
}

// backingFile returns the file that has the same bytes as a loop device, if there is one in reach.
func backingFile(disk *os.File) *os.File {
	var stat unix.Stat_t
	if fstat(int(disk.Fd()), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil
	}
	number := uint64(stat.Rdev) //nolint:unconvert // Rdev is narrower on MIPS.
	file, err := openImage(backingName(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))), unix.O_RDONLY)
	if err != nil {
		return nil
	}
	info, err := unix.IoctlLoopGetStatus64(int(disk.Fd()))
	// Sync, as the device's cache may hold writes that the file has yet to see.
	if err != nil || info.Offset != 0 || !(loop{disk, info}).shows(fdPath(int(file.Fd()))) || disk.Sync() != nil {
		closeFile(file)
		return nil
	}
	return file
}

// identify names what is on a disk that is not blank.
func identify(ctx context.Context, disk *os.File) (Content, error) {
	out, err := blkid.run(ctx, disk, "-p", "-o", "export", "-s", "TYPE", "-s", "USAGE", "-s", "PTTYPE", helperDisk)
	switch status := exitStatus(err); {
	case status == 2 && out == "":
		return Content{Description: "unrecognised data"}, nil
	case status == 8:
		return Content{Description: "the signatures of several filesystems"}, nil
	case status == statusNoApplet || errors.Is(err, exec.ErrNotFound):
		if found, _ := readSuperblock(disk); found.fsType != "" {
			return filesystemContent(found.fsType), nil
		}
		return Content{}, err
	case err != nil:
		return Content{}, err
	case out == "" || strings.HasPrefix(out, helperDisk+":"):
		return identifyByBusyBox(disk, out)
	}
	tags := map[string]string{}
	for line := range strings.SplitSeq(out, "\n") {
		name, value, _ := strings.Cut(line, "=")
		tags[name] = value
	}
	switch {
	case tags["PTTYPE"] != "":
		return Content{Description: "a " + tags["PTTYPE"] + " partition table"}, nil
	case tags["TYPE"] == "":
		return Content{Description: "unrecognised data"}, nil
	case tags["USAGE"] != "filesystem":
		return Content{Description: tags["TYPE"] + " data"}, nil
	}
	return filesystemContent(tags["TYPE"]), nil
}

func filesystemContent(fsType string) Content {
	return Content{FSType: fsType, Description: "a filesystem of type " + fsType}
}

// statusNoApplet is how a BusyBox that was built without blkid exits.
const statusNoApplet = 127

// busyBoxType is anchored, as a label earlier in the line can hold any text.
var busyBoxType = regexp.MustCompile(` TYPE="(\w+)"$`)

// identifyByBusyBox reads what BusyBox's blkid prints, which ignores every flag: the disk's
// name, then its tags. The type is among them only if BusyBox was built for that.
func identifyByBusyBox(disk *os.File, out string) (Content, error) {
	found, err := readSuperblock(disk)
	if err != nil {
		return Content{}, err
	}
	var named string
	if match := busyBoxType.FindStringSubmatch(out); match != nil {
		named = match[1]
	}
	switch {
	case named == "swap" || named == "bcache" || named == "crypto_LUKS" || strings.HasSuffix(named, "_member"):
		return Content{Description: named + " data"}, nil
	case found.fsType != "":
		return filesystemContent(found.fsType), nil
	case named != "":
		return filesystemContent(named), nil
	}
	return Content{Description: "unrecognised data"}, nil
}
