// Package aside names and explains what a workload wrote to its path while nothing was mounted there.
package aside

import (
	"path/filepath"
	"strings"
	"time"
)

const (
	mark   = ".unmounted-"
	layout = "20060102T150405.000000000Z"
)

// Remedy says what to do with such a path.
const Remedy = "copy what you need into the volume, then delete that path"

// Path returns where to keep what is found at a mount point.
func Path(mountPoint string, now time.Time) string {
	return mountPoint + mark + now.UTC().Format(layout)
}

// Is reports whether path is a result of Path.
func Is(path string) bool { return strings.Contains(filepath.Base(path), mark) }

// Describe says what a result of Path holds.
func Describe(path string) string {
	return path + " has what a workload wrote to its path while the volume was not mounted"
}
