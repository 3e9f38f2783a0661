package csi

import (
	"path/filepath"
	"strings"
	"syscall"
)

// maxSocketPath leaves room for the final NUL.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// socketPath does not read endpoint as a URL, so that %, ? and # stay part of the path.
func socketPath(endpoint string) (string, error) {
	path, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok {
		path = strings.TrimPrefix(endpoint, "unix:")
	}
	switch {
	case !isAbs(path) || strings.ContainsRune(path, 0):
		return "", invalid("endpoint %.200q is not a UNIX socket: write unix:///path/to/csi.sock, or an absolute path", endpoint)
	case len(path) > maxSocketPath:
		return "", invalid("endpoint %.200q is too long: its path has %d bytes and a socket's may have %d; use a shorter one, such as a symlink",
			endpoint, len(path), maxSocketPath)
	}
	return path, nil
}

func isAbs(path string) bool { return strings.HasPrefix(path, "/") || filepath.IsAbs(path) }
