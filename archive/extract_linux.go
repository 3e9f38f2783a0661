package archive

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/verdict"
)

// source is the stream beneath a tar.Reader, which it watches for what that does not tell.
type source struct {
	io.Reader
	position int64
	// ended says that a read has met the end. tar.Reader takes that for the end marker.
	ended bool
	// header has what was read while inHeader was set.
	header   []byte
	inHeader bool
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.position += int64(n)
	s.ended = s.ended || n == 0 && errors.Is(err, io.EOF)
	if s.inHeader {
		s.header = append(s.header, p[:n]...)
		if len(s.header) > maxHeader {
			return n, errLongHeader
		}
	}
	return n, err
}

// extractor unpacks one archive.
type extractor struct {
	ctx      context.Context
	source   *source
	tar      *tar.Reader
	cursor   cursor
	progress meter
	buffer   []byte
	warn     func(message string)
	// leftOut has the attributes that have been warned of.
	leftOut []string
}

func extract(ctx context.Context, stream io.Reader, dir string, opts Options) error {
	top, err := openLevel(unix.AT_FDCWD, dir, 0)
	if err != nil {
		return &fs.PathError{Op: "extract", Path: dir, Err: err}
	}
	// syncfs reports the failures of writes since its descriptor was opened.
	whole, err := unix.FcntlInt(uintptr(top.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		closeFD(top.fd)
		return err
	}
	defer closeFD(whole)
	x := &extractor{ctx: ctx, source: &source{Reader: stream}, progress: meter{report: opts.OnProgress}, buffer: make([]byte, bufferSize), warn: opts.OnWarning}
	x.cursor.levels = []*level{top}
	err = x.all()
	if err := cmp.Or(err, x.cursor.leaveTo(0)); err != nil {
		return noRoom(err)
	}
	if err := unix.Syncfs(whole); err != nil {
		return noRoom(fmt.Errorf("make the data durable: %w", err))
	}
	return nil
}

func (x *extractor) all() error {
	for x.ctx.Err() == nil {
		header, err := x.next()
		if errors.Is(err, io.EOF) && !x.source.ended {
			return x.checkTail()
		}
		if err != nil {
			return readError(err)
		}
		if err := x.entry(header); err != nil {
			return fmt.Errorf("%.300q: %w", header.Name, err)
		}
	}
	return x.ctx.Err()
}

// next starts a new tar.Reader at each entry, as the data of a sparse one is read behind its back.
func (x *extractor) next() (*tar.Header, error) {
	s := x.source
	if _, err := io.ReadFull(s, x.buffer[:len(padding(s.position))]); err != nil {
		return nil, err
	}
	x.tar = tar.NewReader(s)
	s.header = s.header[:0]
	s.inHeader = true
	header, err := x.tar.Next()
	s.inHeader = false
	return header, err
}

// checkTail reads to the end, where a decompressor checks its sum. It refuses data there, which would be lost.
func (x *extractor) checkTail() error {
	for x.ctx.Err() == nil {
		n, err := x.source.Read(x.buffer)
		switch {
		case !isZero(x.buffer[:n]):
			return verdict.Invalidf("data follows the end of the archive: import one archive at a time, and a disk image as a block volume")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return readError(err)
		}
	}
	return x.ctx.Err()
}

// GNU tar's entries for a volume's label, and for a directory in an incremental archive.
const (
	typeLabel     = 'V'
	typeDirectory = 'D'
)

func (x *extractor) entry(header *tar.Header) error {
	if header.Typeflag == tar.TypeXGlobalHeader || header.Typeflag == typeLabel {
		return x.skipData()
	}
	parts, err := splitName(header.Name)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir || header.Typeflag == typeDirectory {
		return cmp.Or(x.directory(parts, header), x.skipData())
	}
	if len(parts) == 0 {
		return verdict.Invalidf("only a directory can be the volume's top")
	}
	name := parts[len(parts)-1]
	parent, err := x.cursor.moveTo(parts[:len(parts)-1])
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeLink:
		return x.hardLink(parent, name, parts, header)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		err = x.file(parent, name, header)
	case tar.TypeSymlink, tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		err = x.special(parent, name, header)
	default:
		return verdict.Invalidf("an entry of type %q cannot be imported", header.Typeflag)
	}
	if err != nil {
		return err
	}
	times := timesOf(header)
	return unix.UtimesNanoAt(parent.fd, name, times[:], unix.AT_SYMLINK_NOFOLLOW)
}

func (x *extractor) skipData() error {
	if _, err := io.Copy(io.Discard, x.tar); err != nil {
		return readError(err)
	}
	return nil
}

func timesOf(header *tar.Header) [2]unix.Timespec {
	return [2]unix.Timespec{timespecOf(header.AccessTime), timespecOf(header.ModTime)}
}

func timespecOf(t time.Time) unix.Timespec {
	spec, err := unix.TimeToTimespec(t)
	if t.IsZero() || err != nil {
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	return spec
}

// replacing makes a name anew. As with tar, the last entry for a name counts. It never writes through what is there.
func replacing(parent *level, name string, create func() error) error {
	err := create()
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	err = unix.Unlinkat(parent.fd, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(parent.fd, name, unix.AT_REMOVEDIR)
	}
	if err != nil {
		return fmt.Errorf("replace an earlier entry: %w", err)
	}
	return create()
}

func (x *extractor) directory(parts []string, header *tar.Header) error {
	inherited := true // the top has whatever its driver gave it
	if len(parts) > 0 {
		parent, err := x.cursor.moveTo(parts[:len(parts)-1])
		if err != nil {
			return err
		}
		inherited = parent.passesOnACL
	}
	dir, err := x.cursor.moveTo(parts)
	if err != nil {
		return err
	}
	if err := x.applyMetadata(openNode(dir.fd), header, inherited); err != nil {
		return err
	}
	dir.times = timesOf(header)
	dir.passesOnACL = header.PAXRecords[attributePrefix+defaultACL] != "" || header.PAXRecords[aclRecords[defaultACL]] != ""
	return nil
}

func (x *extractor) hardLink(parent *level, name string, own []string, header *tar.Header) error {
	parts, err := splitName(header.Linkname)
	switch {
	case err != nil:
		return fmt.Errorf("its link to %.300q: %w", header.Linkname, err)
	case len(parts) == 0:
		return verdict.Invalidf("a hard link cannot lead to a directory")
	case slices.Equal(parts, own): // tar was given the file twice
		return nil
	}
	from, err := x.cursor.open(parts[:len(parts)-1])
	if err == nil {
		defer closeFD(from)
		err = replacing(parent, name, func() error { return unix.Linkat(from, parts[len(parts)-1], parent.fd, name, 0) })
	}
	if err != nil {
		return fmt.Errorf("its link to %.300q: %w", header.Linkname, err)
	}
	return nil
}

var fileTypes = map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}

func (x *extractor) special(parent *level, name string, header *tar.Header) error {
	err := replacing(parent, name, func() error {
		if header.Typeflag == tar.TypeSymlink {
			return unix.Symlinkat(header.Linkname, parent.fd, name)
		}
		device := unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))
		return unix.Mknodat(parent.fd, name, fileTypes[header.Typeflag]|0o600, int(device))
	})
	if err != nil {
		return err
	}
	return x.applyMetadata(namedNode{parent.fd, name}, header, parent.passesOnACL)
}

func (x *extractor) file(parent *level, name string, header *tar.Header) (err error) {
	var fd int
	err = replacing(parent, name, func() (err error) {
		fd, err = unix.Openat(parent.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(header.Mode&0o755))
		return err
	})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, unix.Close(fd)) }() // NFS and FUSE report failed writes here
	if extents, sparse := sparseMap(header, x.source.header); sparse {
		err = x.sparseData(fd, header.Size, extents)
	} else {
		err = x.copyExtent(fd, x.tar, extent{0, header.Size}, false)
	}
	if err != nil {
		return err
	}
	return x.applyMetadata(openNode(fd), header, parent.passesOnACL)
}

func (x *extractor) sparseData(fd int, size int64, extents []extent) error {
	for _, e := range extents {
		if err := x.copyExtent(fd, x.source, e, true); err != nil {
			return err
		}
	}
	return unix.Ftruncate(fd, size)
}

func (x *extractor) copyExtent(fd int, from io.Reader, e extent, skipZeros bool) error {
	for at := e.offset; at < e.end(); {
		if err := x.ctx.Err(); err != nil {
			return err
		}
		data := x.buffer[:min(bufferSize, e.end()-at)]
		if _, err := io.ReadFull(from, data); err != nil {
			return readError(err)
		}
		if !skipZeros || !isZero(data) {
			if err := writeAt(fd, data, at); err != nil {
				return err
			}
		}
		at += int64(len(data))
		x.progress.add(int64(len(data)))
	}
	return nil
}

func writeAt(fd int, data []byte, at int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, at)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		}
		data = data[n:]
		at += int64(n)
	}
	return nil
}
