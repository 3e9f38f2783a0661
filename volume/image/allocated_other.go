//go:build !linux

package image

import "io/fs"

func allocated(info fs.FileInfo) int64 { return info.Size() }
