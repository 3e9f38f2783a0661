//go:build lab && linux

package power

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// checker is the workload, and the volume, through which the check reads what nobody holds.
const checker = "checker"

// check requires that the node has all that was acknowledged, whole, and nothing else.
func (g *guest) check() {
	found := g.status()
	g.checkRecords(found)
	g.findHeldVolumes(found)
	if g.pending != nil {
		g.settle(*g.pending, found)
	}
	for _, name := range g.names(isAnything) {
		g.checkItem(name, g.items[name])
	}
	g.checkNothingIsLeft()
}

func (g *guest) status() node.Status {
	status, err := g.client.Status(g.t.Context())
	require.NoError(g.t, err)
	return status
}

// inDoubt reports whether the cut fell in one of these operations on name.
func (g *guest) inDoubt(name string, ops ...operation) bool {
	return g.pending != nil && g.pending.Name == name && slices.Contains(ops, g.pending.Op)
}

// checkRecords compares the names of the ready assets and of the holders with the journal.
func (g *guest) checkRecords(found node.Status) {
	comesOrGoes := func(name string) bool {
		return g.inDoubt(name, opCreate, opClone, opRestore, opSnapshot, opDelete, opDeleteSnapshot)
	}
	var assets []string
	for _, a := range found.Assets {
		if !comesOrGoes(a.Name) {
			require.Equal(g.t, manager.StateReady, a.State, "%+v", a)
			assets = append(assets, a.Name)
		}
	}
	require.ElementsMatch(g.t, slices.DeleteFunc(g.names(isAnything), comesOrGoes), assets, "volumes and snapshots")

	changesHands := func(name string) bool { return g.inDoubt(name, opAcquire, opRelease) }
	var held []string
	for _, v := range found.Volumes {
		for _, h := range v.Holders {
			require.Equal(g.t, workload, h.Workload)
			held = append(held, h.Name)
		}
	}
	require.ElementsMatch(g.t, slices.DeleteFunc(g.names(isHeld), changesHands), slices.DeleteFunc(held, changesHands), "holders")
}

// findHeldVolumes learns the workload's paths. Only an agent mounts them unasked.
func (g *guest) findHeldVolumes(found node.Status) {
	for _, v := range found.Volumes {
		for _, h := range v.Holders {
			if h.State == manager.StateReady {
				g.paths[h.Name] = h.Path
			} else if !g.inDoubt(h.Name, opAcquire, opRelease) {
				require.False(g.t, g.agent, "the agent is ready, and this is not: %+v", h)
				require.NoError(g.t, g.perform(step{Op: opAcquire, Name: h.Name}))
			}
		}
	}
}

// settle ends the step that the cut fell in. What passes as ready is not touched, so it has to pass the check as it is.
func (g *guest) settle(s step, found node.Status) {
	ready := slices.ContainsFunc(found.Assets, func(a node.AssetStatus) bool { return a.Name == s.Name && a.State == manager.StateReady })
	outcome := acknowledged
	switch s.Op {
	case opWrite:
		require.NoError(g.t, os.RemoveAll(filepath.Join(g.paths[s.Name], s.File)))
		require.NoError(g.t, fsync(g.paths[s.Name]))
		outcome = dropped
	case opCreate, opClone, opRestore, opSnapshot:
		if !ready {
			require.NoError(g.t, g.perform(s), "a repeat of %+v", s)
		}
	case opDelete, opDeleteSnapshot:
		if ready {
			outcome = dropped
		} else {
			require.NoError(g.t, g.perform(s), "a repeat of %+v", s)
		}
	default:
		require.NoError(g.t, g.perform(s), "a repeat of %+v", s)
	}
	g.note(entry{Event: outcome, Step: s})
}

func (g *guest) checkItem(name string, it *item) {
	if it.held {
		g.checkContent(name, g.paths[name], it)
		return
	}
	volume := name
	if it.snapshot {
		volume = checker
		require.NoError(g.t, g.perform(step{Op: opRestore, Name: volume, From: name}))
	}
	path, err := g.acquire(checker, volume)
	require.NoError(g.t, err, name)
	g.checkContent(name, path, it)
	_, err = g.client.Release(g.t.Context(), node.ReleaseRequest{Workload: checker})
	require.NoError(g.t, err, name)
	if it.snapshot {
		require.NoError(g.t, g.perform(step{Op: opDelete, Name: volume}))
	}
}

func (g *guest) checkContent(name, path string, it *item) {
	var usage unix.Statfs_t
	require.NoError(g.t, unix.Statfs(path, &usage), name)
	// Each growth doubles a volume, so one that missed the last has half at most.
	room := int64(usage.Blocks) * usage.Bsize
	require.Greater(g.t, room, it.size/2, "the size of %s", name)
	require.LessOrEqual(g.t, room, it.size, "the size of %s", name)

	entries, err := os.ReadDir(path)
	require.NoError(g.t, err, name)
	var files []string
	for _, e := range entries {
		if e.Name() != "lost+found" {
			files = append(files, e.Name())
		}
	}
	require.ElementsMatch(g.t, it.files, files, "the files of %s", name)
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(path, file))
		require.NoError(g.t, err, name)
		require.True(g.t, bytes.Equal(content(file), data), "the content of %s in %s", file, name)
	}
}

// checkNothingIsLeft requires that no work is owed, and that no image takes room without a name.
func (g *guest) checkNothingIsLeft() {
	report, err := g.client.Reconcile(g.t.Context())
	require.NoError(g.t, err)
	require.Empty(g.t, report.Remaining)
	require.Empty(g.t, report.Unfinished)
	require.Empty(g.t, report.Leftovers)

	// A pool shows its images only while it is in use.
	pools := g.poolsUsed()
	for _, s := range pools {
		require.NoError(g.t, g.perform(s))
		_, err := g.acquire(checker, s.Name)
		require.NoError(g.t, err)
	}
	images := g.images()
	require.Len(g.t, images, len(g.items)+len(pools))
	g.checkReservations(images)
	for _, s := range pools {
		_, err := g.client.Release(g.t.Context(), node.ReleaseRequest{Workload: checker, Name: s.Name})
		require.NoError(g.t, err)
		require.NoError(g.t, g.perform(step{Op: opDelete, Name: s.Name}))
	}
}

// poolsUsed returns, for each pool that any step has touched, a step that makes a volume in it.
func (g *guest) poolsUsed() (steps []step) {
	for fsType, size := range firstSize {
		s := step{Op: opCreate, Name: checker + "-" + fsType, FSType: fsType, Provision: pooled, Size: size}
		if slices.ContainsFunc(g.history, func(e entry) bool { return e.Step.class() == s.class() }) {
			steps = append(steps, s)
		}
	}
	return steps
}

// images returns the files of volumes and snapshots, finished or not.
func (g *guest) images() (paths []string) {
	err := filepath.WalkDir(filepath.Join(g.root, "plugins"), func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Name() == "image" && e.Type().IsRegular() && filepath.Base(filepath.Dir(filepath.Dir(path))) != "pools" {
			paths = append(paths, path)
		}
		return err
	})
	if !os.IsNotExist(err) {
		require.NoError(g.t, err)
	}
	return paths
}

// checkReservations requires that each reserved volume still has all its room.
func (g *guest) checkReservations(images []string) {
	for _, a := range g.status().Assets {
		it := g.items[a.Name]
		if it == nil || it.snapshot || it.provision != reserved {
			continue
		}
		i := slices.IndexFunc(images, func(path string) bool { return filepath.Base(filepath.Dir(path)) == a.Handle })
		require.NotEqual(g.t, -1, i, "the image of %s", a.Name)
		var stat unix.Stat_t
		require.NoError(g.t, unix.Stat(images[i], &stat))
		require.GreaterOrEqual(g.t, 512*stat.Blocks, it.size, "the room of %s", a.Name)
	}
}

// removeAll shows that the cuts have left nothing that cannot be released and deleted.
func (g *guest) removeAll() {
	for _, name := range g.names(isHeld) {
		g.take(g.stepOn(opRelease, name), 0)
	}
	for _, name := range g.names(isVolume) {
		g.take(g.stepOn(opDelete, name), 0)
	}
	for _, name := range g.names(isSnapshot) {
		g.take(g.stepOn(opDeleteSnapshot, name), 0)
	}
	g.checkNothingIsLeft()
}
