//go:build !unix

package mounttest

import (
	"hash/fnv"
	"io/fs"
)

// fileID goes by the real path, as there is no inode number to go by.
func fileID(path string, _ fs.FileInfo) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(path))
	return h.Sum64()
}
