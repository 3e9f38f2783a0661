//go:build unix

package mounttest

import (
	"io/fs"
	"syscall"
)

func fileID(_ string, info fs.FileInfo) uint64 {
	st := info.Sys().(*syscall.Stat_t)
	return uint64(st.Dev)*0x9e3779b97f4a7c15 ^ st.Ino //nolint:unconvert // Dev's type differs by platform.
}
