package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/logging"
	"github.com/volkit/volkit/internal/pathwatch"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// Reloaded is the outcome of a reload.
type Reloaded struct {
	// Changed says that the files differ from those that were in force.
	Changed bool `json:"changed"`
}

// Reload has the agent, or the client's own Node, read its Config.Paths again. If a file is bad, that is the error, and
// the last good set stays in force. Calls that have begun keep the set that they began with. With no agent there is nothing to do.
func (c *Client) Reload(ctx context.Context) (Reloaded, error) {
	return reload.send(ctx, c, struct{}{})
}

var reload = define("reload", owns, func(c *call, ctx context.Context, _ struct{}) (Reloaded, error) {
	changed, err := c.n.reload(ctx)
	return Reloaded{Changed: changed}, err
})

// ownFiles is what the node's own files define. A set never changes once it is in force.
type ownFiles struct {
	current atomic.Pointer[manifest.Set]
	failure atomic.Pointer[string] // of the last reload

	mu      sync.Mutex // orders reloads
	files   []manifest.File
	streams map[string][]manifest.File // by path
}

// load takes the files that the node is opened with.
func (o *ownFiles) load(ctx context.Context, cfg Config) error {
	set, err := manifest.ParseContext(ctx, cfg.Files...)
	if err != nil {
		return err
	}
	o.current.Store(set)
	o.files = cfg.Files
	o.streams = map[string][]manifest.File{}
	for _, path := range cfg.Paths {
		name := path
		if path == "-" {
			name = "stdin"
		} else if !isStream(path) {
			continue
		}
		o.streams[path] = nil
		if i := slices.IndexFunc(cfg.Files, func(f manifest.File) bool { return f.Name == name }); i >= 0 {
			o.streams[path] = cfg.Files[i : i+1]
		}
	}
	return nil
}

// isStream reports whether a path can be read only once, as a pipe can.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

// gatherLocked reads the paths again, but for the streams, which keep what they gave.
func (o *ownFiles) gatherLocked(paths []string) (all []manifest.File, _ error) {
	for _, path := range paths {
		if kept, ok := o.streams[path]; ok {
			all = append(all, kept...)
			continue
		}
		if isStream(path) { // opening it could wait for ever
			return nil, verdict.Invalidf("%s is no longer a file or a folder: put one there", path)
		}
		files, err := manifest.Gather(nil, path)
		if err != nil {
			return nil, err
		}
		all = append(all, files...)
	}
	return all, nil
}

// reload logs what comes of it, as most reloads have no caller.
func (n *Node) reload(ctx context.Context) (changed bool, err error) {
	if len(n.cfg.Paths) == 0 {
		return false, nil
	}
	o := &n.files
	o.mu.Lock()
	defer o.mu.Unlock()
	changed, err = n.reloadLocked(ctx)
	switch {
	case err == nil:
		o.failure.Store(nil)
	case ctx.Err() == nil:
		if last := o.failure.Swap(new(err.Error())); last == nil || *last != err.Error() {
			n.log().Warn("cannot reload the files; keeping the last good set", logging.Error(err))
		}
	}
	if changed {
		n.log().Info("reloaded the files")
	}
	return changed, verdict.NoEffect(err)
}

func (n *Node) reloadLocked(ctx context.Context) (changed bool, _ error) {
	o := &n.files
	files, err := o.gatherLocked(n.cfg.Paths)
	same := func(a, b manifest.File) bool { return a.Name == b.Name && bytes.Equal(a.Data, b.Data) }
	if err != nil || slices.EqualFunc(files, o.files, same) {
		return false, err
	}
	set, err := manifest.ParseContext(ctx, files...)
	if err != nil {
		return false, err
	}
	// Whatever can refuse the set comes before any of it takes effect.
	next := &call{n: n, m: n.manager, sets: []*manifest.Set{set}}
	if _, err := capability.NewCatalog(nil, next.classes()); err != nil {
		return false, verdict.Invalidf("%v", err)
	}
	if _, err := n.drivers.learn(ctx, nil, set.Drivers); err != nil {
		return false, err
	}
	o.files = files
	o.current.Store(set)
	if err := n.refresh(); err != nil {
		return true, err
	}
	for _, plugin := range n.plugins.Plugins() { // a repair may have been waiting for a secret or a setting
		n.plugins.Announce(plugin.GetPluginName())
	}
	next.growPools(ctx)
	return true, nil
}

// editPause lets a program that writes a file in place finish, as the half of a file may be valid too.
const editPause = 100 * time.Millisecond

// followFiles reloads whenever the files may have changed, until ctx ends.
func (n *Node) followFiles(ctx context.Context) error {
	watcher, err := pathwatch.New(editPause)
	if err != nil {
		return fmt.Errorf("watch the files: %w", err)
	}
	defer watcher.Close()
	paths := slices.DeleteFunc(slices.Clone(n.cfg.Paths), func(path string) bool {
		_, isStream := n.files.streams[path]
		return isStream
	})
	for {
		watcher.Watch(paths)
		_, _ = n.reload(ctx) // it has been logged, and doctor shows it
		if !watcher.Wait(ctx, nil) {
			return nil
		}
	}
}

// ownSecrets resolves by the files that are in force at the time.
type ownSecrets struct{ n *Node }

func (s ownSecrets) Resolve(ctx context.Context, ref volume.SecretRef) (volume.Secret, error) {
	return secrets{sets: s.n.ownCall().sets, rest: s.n.cfg.Secrets}.Resolve(ctx, ref)
}

func (c checkup) checkFiles() []Finding {
	failure := c.n.files.failure.Load()
	if failure == nil {
		return nil
	}
	return []Finding{{"files", LevelProblem, "the agent keeps its last good files, and would not start again: " + *failure, "mend the file, and the agent reloads it"}}
}
