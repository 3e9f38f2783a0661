package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

const (
	blockSize  = 512
	mib        = 1 << 20
	bufferSize = mib
	maxDepth   = 1000
	// maxHeader bounds the extended headers of one entry together.
	maxHeader = 8 << 20
)

// ErrCut comes with volume.ErrInvalid when a stream ends early.
var ErrCut = errors.New("the stream is cut short")

var errCut = volume.Refuse(fmt.Errorf("%w: %w: make it again, or see why its sender failed", volume.ErrInvalid, ErrCut))

var errLongHeader = fmt.Errorf("the limit for the headers of an entry is %d bytes", maxHeader)

// Options are the settings of one transfer. Every field may be zero.
type Options struct {
	// Size is that of the volume, for Write to put in the archive. Reader.Size gives it back.
	Size int64
	// Usage goes with it, and Reader.Usage gives it back.
	Usage Usage
	// OnProgress is told how many bytes of files, or of the device, have been moved so far. It is called often.
	OnProgress func(done int64)
	// OnWarning is told of each file that Write leaves out or that changed while it was read, and of attributes that Extract leaves out.
	OnWarning func(message string)
}

// Usage is the room that a tree takes where it is. From it a reader can tell what another filesystem needs.
type Usage struct {
	Bytes int64
	// Files counts entries of every kind.
	Files int64
	// BlockSize is the unit in which each file got its room.
	BlockSize int64
}

// meter adds up progress.
type meter struct {
	report func(int64)
	done   int64
}

func (m *meter) add(n int64) {
	m.done += n
	if m.report != nil {
		m.report(m.done)
	}
}

// Compress returns a writer that compresses as a file's name asks: gzip for .gz and .tgz, Zstandard for .zst and .tzst,
// and otherwise not at all; it refuses a name that promises another kind, such as .xz.
// Close it only after success, since that makes the stream look whole. It never closes w.
func Compress(w io.Writer, name string) (io.WriteCloser, error) {
	switch ending := strings.ToLower(filepath.Ext(name)); {
	case ending == ".gz" || ending == ".tgz":
		return gzip.NewWriter(w), nil
	case ending == ".zst" || ending == ".tzst":
		return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) // and so no goroutine that only Close would end
	case slices.Contains(otherFormats, ending):
		return nil, verdict.Invalidf("%s files are not written: end the name in .zst, .gz, .tar or, for a block volume, .img", filepath.Ext(name))
	}
	return plain{w}, nil
}

// otherFormats are the endings of compressors, archives and disk images that are not written.
var otherFormats = strings.Fields(`
	.br .bz .bz2 .bzip2 .gzip .lz .lz4 .lzma .lzo .sz .taz .tb2 .tbz .tbz2 .tlz .txz .tz2 .tzo .xz .z .zstd
	.7z .cab .cpio .erofs .iso .rar .sqfs .squashfs .wim .zip
	.dmg .ova .qcow .qcow2 .qed .vdi .vhd .vhdx .vmdk`)

type plain struct{ io.Writer }

func (plain) Close() error { return nil }

// sizeComment carries a volume's size and usage in the first entry. Every reader ignores the keyword "comment".
const sizeComment = "volkit size=%d bytes=%d files=%d block=%d"

// Write writes a directory to w as a tar archive. It follows no symbolic link beneath dir, and changes no time of access.
// After a failure or a kill the stream has no end marker and ends within an entry, so that GNU tar refuses it too.
func Write(ctx context.Context, w io.Writer, dir string, opts Options) error {
	return write(ctx, w, dir, opts)
}
