//go:build !unix

package store

import "os"

// On Windows, closing a file ends its lock.

func unlock(*os.File) {}
