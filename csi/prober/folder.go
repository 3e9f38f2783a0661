package prober

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/paths"
)

const (
	// settle lets one scan answer a burst of events.
	settle = 10 * time.Millisecond
	// recheck is the time between scans while there is something that no event would tell.
	recheck = time.Second
	// polled is for the systems whose watchers miss the removal of a socket.
	polled = runtime.GOOS != "linux"
)

// folder turns events into scans. An event only says when to look, so a lost or late one misleads nobody.
type folder struct {
	dir     string
	watcher *fsnotify.Watcher
}

// follow keeps s in step with the folder until ctx ends.
func (f folder) follow(ctx context.Context, s *sockets) {
	trouble := once{log: s.cfg.Slog.With(slog.String("dir", f.dir))}
	for {
		found := listing{sockets: map[string]fs.FileInfo{}}
		f.scan(&found)
		trouble.warn("cannot watch all of the folder of driver sockets", found.err)
		var again <-chan time.Time
		if rivals := s.update(ctx, found); rivals || found.err != nil || polled {
			again = time.After(recheck)
		}
		if !f.wait(ctx, again, s.rivalry) {
			return
		}
	}
}

// wait returns true when it is time for a scan, and false when ctx ends.
func (f folder) wait(ctx context.Context, again <-chan time.Time, rivalry <-chan struct{}) bool {
	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return false
		case <-again:
			return true
		case <-settled:
			return true
		case <-rivalry:
		case <-f.watcher.Errors: // it means that events were lost, which a scan makes up for
		case e := <-f.watcher.Events:
			if !e.Has(fsnotify.Create|fsnotify.Remove|fsnotify.Rename) || !paths.Within(e.Name, f.dir) && !paths.Within(f.dir, e.Name) {
				continue
			}
		}
		if settled == nil {
			settled = time.After(settle)
		}
	}
}

// listing is the result of a scan.
type listing struct {
	sockets map[string]fs.FileInfo
	watched []string
	// unread are the folders that may hold more sockets, and err is the first reason why a scan is not the last word.
	unread []string
	err    error
}

// failed notes err, unless it only says that a path is not there.
func (l *listing) failed(err error) bool {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return false
	}
	if l.err == nil {
		l.err = err
	}
	return true
}

// scan watches each folder before it looks inside, so that nothing arrives unseen in between.
func (f folder) scan(l *listing) {
	// The folders above tell when this one is made, moved or removed. It does not
	// tell of its own removal while a driver holds a socket that was in it.
	var above []string
	for dir := f.dir; !polled && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		above = append(above, filepath.Dir(dir))
	}
	for _, dir := range slices.Backward(above) {
		f.watch(l, dir)
	}
	f.read(l, f.dir, true)
	for _, dir := range f.watcher.WatchList() {
		if !slices.Contains(l.watched, dir) {
			_ = f.watcher.Remove(dir) // it may have gone with its folder
		}
	}
}

func (f folder) watch(l *listing, dir string) {
	err := f.watcher.Add(dir)
	if l.failed(err); err == nil {
		l.watched = append(l.watched, dir)
	}
}

func (f folder) read(l *listing, dir string, descend bool) {
	f.watch(l, dir)
	entries, err := os.ReadDir(dir)
	if l.failed(err) {
		l.unread = append(l.unread, dir)
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".") || e.Type().IsRegular() || e.IsDir() && !descend {
			continue
		}
		path := filepath.Join(dir, e.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil:
			// No event will tell when a dangling symlink gets its socket, so it is tried like one.
			if info, err = os.Lstat(path); err == nil {
				l.sockets[path] = info
			}
		case info.Mode()&fs.ModeSocket != 0:
			l.sockets[path] = info
		case info.IsDir() && descend:
			f.read(l, path, false)
		}
	}
}

// once logs an error unless it is the same as the one before.
type once struct {
	log  *slog.Logger
	last string
}

func (o *once) warn(message string, err error) {
	if err == nil {
		o.last = ""
	} else if err.Error() != o.last {
		o.last = err.Error()
		o.log.Warn(message, logging.Error(err))
	}
}
