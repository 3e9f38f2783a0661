// Package pathwatch tells when what a path leads to may have changed: a file that is written or replaced, a socket
// that is made anew, or any folder or symlink on the way there. The path need not exist.
//
// An event only says when to look. Call [Watcher.Watch], then look, then [Watcher.Wait], and no change goes unseen.
package pathwatch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// recheck is the time between looks where events cannot be relied on.
	recheck = time.Second
	// maxLinks is the kernel's limit for the symlinks in one path.
	maxLinks = 40
)

// Watcher is for one goroutine.
type Watcher struct {
	events *fsnotify.Watcher
	// quiet is how long events must pause before Wait returns.
	quiet time.Duration

	watched map[string]bool // the folders on the way
	steps   map[string]bool // the entries in them that a path goes through
	whole   map[string]bool // the folders that a path leads to
	blind   bool            // some change would bring no event
}

// New returns a watcher that takes events which are less than quiet apart for one change.
func New(quiet time.Duration) (*Watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	return &Watcher{events: events, quiet: quiet}, nil
}

// Close ends the watching.
func (w *Watcher) Close() { _ = w.events.Close() }

// Watch replaces the paths. One that leads to a folder stands for its entries too, but not for those of its subfolders.
func (w *Watcher) Watch(paths []string) {
	w.watched, w.steps, w.whole = map[string]bool{}, map[string]bool{}, map[string]bool{}
	w.blind = runtime.GOOS != "linux" // elsewhere, sockets bring no events
	for _, path := range paths {
		abs, err := filepath.Abs(path)
		if err != nil {
			continue
		}
		if end := w.walk(abs); end != "" {
			w.watchEntries(end)
		}
	}
	for _, dir := range w.events.WatchList() {
		if !w.watched[dir] {
			_ = w.events.Remove(dir) // it may have gone with its folder
		}
	}
}

func (w *Watcher) watchEntries(dir string) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return
	}
	w.add(dir)
	w.whole[dir] = true
	entries, _ := os.ReadDir(dir) // the caller's look reports that
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink != 0 {
			w.walk(filepath.Join(dir, entry.Name()))
		}
	}
}

// walk resolves an absolute path, and watches each folder before it looks inside. It returns "" for a path that leads nowhere.
func (w *Watcher) walk(path string) string {
	dir, rest := split(path)
	for links := 0; len(rest) > 0; {
		w.add(dir)
		step := filepath.Join(dir, rest[0])
		rest = rest[1:]
		w.steps[step] = true
		info, err := os.Lstat(step)
		if err != nil {
			return ""
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			dir = step
			continue
		}
		links++
		target, err := os.Readlink(step)
		if err != nil || links > maxLinks {
			return ""
		}
		top, names := split(target)
		if filepath.IsAbs(target) {
			dir = top
		}
		rest = append(names, rest...)
	}
	return dir
}

// split returns the top of a path's volume, and the names beneath it.
func split(path string) (top string, names []string) {
	const separator = string(filepath.Separator)
	volume := filepath.VolumeName(path)
	return volume + separator, strings.Split(path[len(volume):], separator)
}

func (w *Watcher) add(dir string) {
	if w.watched[dir] {
		return
	}
	w.watched[dir] = true
	if err := w.events.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.blind = true
	}
}

// Wait returns true when it is time to look, or when wake has a value, and false when ctx ends.
func (w *Watcher) Wait(ctx context.Context, wake <-chan struct{}) bool {
	var settled, latest <-chan time.Time
	if w.blind {
		latest = time.After(recheck)
	}
	for {
		select {
		case <-ctx.Done():
			return false
		case <-wake:
			return true
		case <-settled:
			return true
		case <-latest:
			return true
		case <-w.events.Errors: // events were lost
		case e := <-w.events.Events:
			if name := filepath.Clean(e.Name); !w.steps[name] && !w.whole[filepath.Dir(name)] {
				continue
			}
		}
		settled = time.After(w.quiet)
		if latest == nil { // events may never pause
			latest = time.After(recheck)
		}
	}
}
