package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/internal/verdict"
)

// namesAtOnce bounds the memory for one directory. One that has no more is archived in order of name.
const namesAtOnce = 8192

// writer walks a tree by descriptors, so no path is too long, and no change to the tree can lead it outside.
type writer struct {
	ctx      context.Context
	opts     Options
	out      pageWriter
	header   bytes.Buffer
	progress meter
	buffer   []byte
	// linked has each file with several names, until all have been seen.
	linked map[inode]*linkedFile
}

// inode is one state of a file. The number alone is not enough, as a new file may get that of a removed one.
type inode struct {
	device, number    uint64
	size              int64
	modified, changed unix.Timespec
}

func inodeOf(stat *unix.Stat_t) inode {
	return inode{uint64(stat.Dev), stat.Ino, stat.Size, stat.Mtim, stat.Ctim} //nolint:unconvert // Dev is narrower on MIPS.
}

// errReplaced means that a name has passed to another kind of file since it was looked at.
var errReplaced = errors.New("replaced")

type linkedFile struct {
	firstName string
	unseen    uint64
}

func write(ctx context.Context, stream io.Writer, dir string, opts Options) error {
	top, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "archive", Path: dir, Err: err}
	}
	defer closeFD(top)
	out := pageWriter{stream: stream, buffer: make([]byte, 0, bufferSize/4)} // less than a read, so that large files pass it by
	w := &writer{
		ctx: ctx, opts: opts, out: out,
		progress: meter{report: opts.OnProgress}, buffer: make([]byte, bufferSize), linked: map[inode]*linkedFile{},
	}
	if err := w.add(top, ".", ".", 0); err != nil {
		return err
	}
	if err := w.out.write(zeros[:2*blockSize]); err != nil { // the end marker
		return err
	}
	return w.out.flush()
}

func closeFD(fd int) { _ = unix.Close(fd) }

func (w *writer) warn(path, what string) {
	if w.opts.OnWarning != nil {
		w.opts.OnWarning(fmt.Sprintf("%q %s", path, what))
	}
}

// add archives the entry name of the directory parent, as path.
func (w *writer) add(parent int, name, path string, depth int) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	err := w.addByKind(parent, name, path, depth)
	errno, ours := err.(unix.Errno) //nolint:errorlint // One that is wrapped is a child's, or the stream's.
	switch {
	case errors.Is(err, errReplaced):
		w.warn(path, "was replaced meanwhile, and is left out")
		return nil
	case !ours:
		return err
	case errno == unix.ENOENT && depth > 0:
		w.warn(path, "was removed meanwhile, and is left out")
		return nil
	}
	return &fs.PathError{Op: "archive", Path: path, Err: errno}
}

func (w *writer) addByKind(parent int, name, path string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	header := headerOf(path, &stat)
	if header.Typeflag == 0 {
		w.warn(path, "is a socket, and is left out")
		return nil
	}
	if header.Typeflag == tar.TypeDir {
		return w.addDirectory(parent, name, header, depth)
	}
	id := inodeOf(&stat)
	if known := w.linked[id]; known != nil {
		known.unseen--
		if known.unseen == 0 {
			delete(w.linked, id)
		}
		header.Typeflag = tar.TypeLink
		header.Linkname = known.firstName
		header.Size = 0
		return w.writeHeader(header)
	}

	var err error
	if header.Typeflag == tar.TypeReg {
		err = w.addFile(parent, name, path, &stat)
	} else {
		err = w.addSpecial(parent, name, header)
	}
	if err == nil && stat.Nlink > 1 {
		w.linked[inodeOf(&stat)] = &linkedFile{firstName: path, unseen: uint64(stat.Nlink) - 1} //nolint:unconvert // Nlink is narrower on arm64.
	}
	return err
}

var typeFlags = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

// headerOf has no owner's name, which could mean another number on another node.
func headerOf(path string, stat *unix.Stat_t) *tar.Header {
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: typeFlags[stat.Mode&unix.S_IFMT], Name: path,
		Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), AccessTime: time.Unix(stat.Atim.Unix()),
	}
	switch header.Typeflag {
	case tar.TypeReg:
		header.Size = stat.Size
	case tar.TypeDir:
		header.Name += "/"
	case tar.TypeChar, tar.TypeBlock:
		device := uint64(stat.Rdev) //nolint:unconvert // Rdev is narrower on MIPS.
		header.Devmajor = int64(unix.Major(device))
		header.Devminor = int64(unix.Minor(device))
	}
	return header
}

// openToRead cannot block on a pipe that has taken a file's place.
func openToRead(parent int, name string, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Openat(parent, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) { // only its owner may ask for that
		fd, err = unix.Openat(parent, name, flags, 0)
	}
	if verdict.IsAny(err, unix.ELOOP, unix.ENOTDIR) {
		return -1, errReplaced
	}
	return fd, err
}

func (w *writer) addDirectory(parent int, name string, header *tar.Header, depth int) error {
	if depth > maxDepth {
		return verdict.Invalidf("the limit for nested directories is %d, and %.200q lies deeper", maxDepth, header.Name)
	}
	fd, err := openToRead(parent, name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), header.Name)
	defer func() { _ = dir.Close() }()
	if err := readAttributes(openNode(fd), header, w.buffer); err != nil {
		return err
	}
	if usage := w.opts.Usage; depth == 0 && (w.opts.Size > 0 || usage != Usage{}) {
		setRecord(header, "comment", fmt.Sprintf(sizeComment, w.opts.Size, usage.Bytes, usage.Files, usage.BlockSize))
	}
	if err := w.writeHeader(header); err != nil {
		return err
	}
	for {
		names, err := dir.Readdirnames(namesAtOnce)
		if verdict.IsAny(err, io.EOF, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return err
		}
		slices.Sort(names)
		for _, child := range names {
			if err := w.add(fd, child, header.Name+child, depth+1); err != nil {
				return err
			}
		}
	}
}

func (w *writer) addSpecial(parent int, name string, header *tar.Header) error {
	if header.Typeflag == tar.TypeSymlink {
		n, err := unix.Readlinkat(parent, name, w.buffer)
		if errors.Is(err, unix.EINVAL) {
			return errReplaced
		}
		if err != nil {
			return err
		}
		header.Linkname = string(w.buffer[:n])
	}
	if err := readAttributes(namedNode{parent, name}, header, w.buffer); err != nil {
		return err
	}
	return w.writeHeader(header)
}

// addFile fills in stat anew, as the name may have passed to another file, whose length is not the first one's.
func (w *writer) addFile(parent int, name, path string, stat *unix.Stat_t) error {
	fd, err := openToRead(parent, name, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	if err := unix.Fstat(fd, stat); err != nil {
		return err
	}
	header := headerOf(path, stat)
	if header.Typeflag != tar.TypeReg {
		return errReplaced
	}
	if err := readAttributes(openNode(fd), header, w.buffer); err != nil {
		return err
	}
	if err := w.addData(fd, header, stat.Blocks*blockSize < stat.Size); err != nil {
		return err
	}
	var after unix.Stat_t
	if err := unix.Fstat(fd, &after); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	switch {
	case after.Size < stat.Size:
		w.warn(path, "shrank while it was read, and may end in zeros")
	case after.Size != stat.Size || after.Mtim != stat.Mtim:
		w.warn(path, "changed while it was read")
	}
	return nil
}

func (w *writer) addData(fd int, header *tar.Header, hasHoles bool) error {
	whole := extent{0, header.Size}
	if hasHoles {
		extents, err := findExtents(fd, header.Size)
		if err != nil {
			return err
		}
		if len(extents) != 1 || extents[0] != whole { // as on a filesystem that compresses
			return w.addSparseFile(fd, header, extents)
		}
	}
	if err := w.writeHeader(header); err != nil {
		return err
	}
	if err := w.copyExtent(fd, header.Name, whole); err != nil {
		return err
	}
	return w.out.write(padding(header.Size))
}

// copyExtent writes exactly the extent's length, which the header has promised, even of a file that has shrunk.
func (w *writer) copyExtent(fd int, path string, e extent) error {
	for at := e.offset; at < e.end(); {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		piece := w.buffer[:min(bufferSize, e.end()-at)]
		n, err := unix.Pread(fd, piece, at)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			clear(piece)
			n = len(piece)
		}
		if err := w.out.write(piece[:n]); err != nil {
			return err
		}
		at += int64(n)
		w.progress.add(int64(n))
	}
	return nil
}
