package transfer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/blocking"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// output is a file that gets its name only when it is whole.
type output struct {
	*os.File
	// path is the name to come, or "" if the file is written in place.
	path string
	// draft is its name meanwhile. Where the filesystem allows, it has that only for an instant, so that a kill leaves nothing.
	draft   string
	unnamed bool
}

func openOutput(ctx context.Context, path string) (*output, error) {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return nil, fmt.Errorf("%w: %q is a directory: name a file", volume.ErrInvalid, path)
	case err == nil && (!info.Mode().IsRegular() || isDescriptor(path)):
		file, err := blocking.Call(ctx, func() (*os.File, error) { return os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0) }) // a pipe waits for its reader
		return &output{File: file}, err
	case err == nil:
		path, err = filepath.EvalSymlinks(path)
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	}
	if err != nil {
		return nil, err
	}
	out := &output{path: path, draft: filepath.Join(filepath.Dir(path), ".volkit-export-"+rand.Text()[:8]+".partial")}
	out.File, err = createUnnamed(filepath.Dir(path))
	out.unnamed = err == nil
	if !out.unnamed {
		out.File, err = os.OpenFile(out.draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		cause.Path = path
	}
	return out, err
}

// isDescriptor reports whether a path stands for a file that the caller has open, and will go on using.
func isDescriptor(path string) bool { return path == "/dev/stdout" || filepath.Dir(path) == "/dev/fd" }

func (o *output) commit() error {
	err := o.Sync() // a disk reports its failed writes only here
	if o.path == "" {
		if verdict.IsAny(err, syscall.EINVAL, errors.ErrUnsupported) { // a pipe or a tape
			return nil
		}
		return err
	}
	if err == nil && o.unnamed {
		err = giveName(o.File, o.draft)
	}
	if err := cmp.Or(err, o.Close()); err != nil {
		return err
	}
	if err := os.Rename(o.draft, o.path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(o.path))
}

func (o *output) close() {
	_ = o.Close()
	if o.path != "" {
		_ = os.Remove(o.draft)
	}
}
