// Package socket reads endpoints, and makes and dials UNIX sockets that only their owner can use.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

// maxPath leaves room for the final NUL.
const maxPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// Path returns the file that an endpoint names. It does not read it as a URL, so %, ? and # stay part of the path.
func Path(endpoint string) (string, error) {
	path, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok {
		path = strings.TrimPrefix(endpoint, "unix:")
	}
	switch {
	case !strings.HasPrefix(path, "/") && !filepath.IsAbs(path) || strings.ContainsRune(path, 0):
		return "", verdict.Invalidf("endpoint %.200q is not a UNIX socket: write unix:///path/to/csi.sock, or an absolute path", endpoint)
	case len(path) > maxPath:
		return "", verdict.Invalidf("endpoint %.200q is too long: its path has %d bytes and a socket's may have %d; use a shorter one, such as a symlink",
			endpoint, len(path), maxPath)
	}
	return path, nil
}

// Dial connects to the socket at path. On Linux the path may be of any length.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	address, done, err := reach(path)
	if err != nil {
		return nil, err
	}
	defer done()
	return (&net.Dialer{}).DialContext(ctx, "unix", address)
}

// Listen makes a socket at path, which closing the listener removes. It replaces one that nobody listens on.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	address, done, err := reach(path)
	if err != nil {
		return nil, err
	}
	inner, err := (&net.ListenConfig{Control: ownerOnly}).Listen(ctx, "unix", address)
	if err != nil {
		done()
		return nil, err
	}
	l := listener{inner, sync.OnceFunc(done)}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// listener keeps its address valid until it has removed the socket by it.
type listener struct {
	net.Listener
	done func()
}

func (l listener) Close() error {
	defer l.done()
	return l.Listener.Close()
}

func removeStale(ctx context.Context, path string) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%w: %q exists and is not a socket: move it away, or choose another endpoint", volume.ErrConflict, path)
	}
	conn, err := Dial(ctx, path)
	switch {
	case err == nil:
		_ = conn.Close()
		return fmt.Errorf("%w: another process serves %q: stop it, or choose another endpoint", volume.ErrConflict, path)
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return fmt.Errorf("cannot tell whether %q is in use: %w", path, err)
}
