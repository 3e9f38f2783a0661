// Package bytelock has any number of named locks in one empty file: each is the byte that its name hashes to.
//
// A lock belongs to its open file. So it excludes goroutines and processes alike, passes to a child
// that inherits the descriptor, and ends with the last process that has it. It needs Linux.
package bytelock

import (
	"errors"
	"os"
)

// Mode says whether others may hold a lock too.
type Mode bool

// The modes.
const (
	Exclusive Mode = false
	Shared    Mode = true
)

// ErrLocked means that another has the lock.
var ErrLocked = errors.New("locked")

// Lock is a lock that is held.
type Lock struct {
	// File keeps it for as long as any process has that open.
	File *os.File
}

// Try takes a lock, or gives ErrLocked. It makes the file if need be.
func Try(path, name string, mode Mode) (*Lock, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file, name, mode); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Lock{File: file}, nil
}

// Unlock ends the lock for every process. Closing would not, while a child that is being started shares the descriptor.
func (l *Lock) Unlock() {
	unlock(l.File)
	_ = l.File.Close()
}
