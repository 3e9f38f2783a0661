//go:build !unix

package store

import "os"

// On Windows, closing a file ends its lock, and directories cannot be synced.

func unlock(*os.File) {}

func syncDir(string) error { return nil }
