// Package paths relates paths to directories and mounts by their names alone, so it never touches a filesystem that may hang.
package paths

import (
	"path/filepath"

	"github.com/volkit/volkit/mount"
)

// Within reports whether path is dir, or lies beneath it. No absolute path is within "".
func Within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}

// MountOf returns the mount that path is on, or the zero value. Of several at one point, the last covers the others.
func MountOf(path string, mounts []mount.Entry) mount.Entry {
	var deepest mount.Entry
	for _, m := range mounts {
		if Within(path, m.Path) && len(m.Path) >= len(deepest.Path) {
			deepest = m
		}
	}
	return deepest
}
