package image

import (
	"io/fs"
	"syscall"
)

// allocated is the room that a file has on its disk, which stat counts in blocks of 512 bytes.
func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
