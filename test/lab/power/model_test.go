//go:build lab && linux

package power

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

type operation string

const (
	opCreate         operation = "create"
	opAcquire        operation = "acquire"
	opWrite          operation = "write"
	opRelease        operation = "release"
	opExpand         operation = "expand"
	opSnapshot       operation = "snapshot"
	opClone          operation = "clone"
	opRestore        operation = "restore"
	opDelete         operation = "delete"
	opDeleteSnapshot operation = "snapshot delete"
)

var operations = []operation{opCreate, opAcquire, opWrite, opRelease, opExpand, opSnapshot, opClone, opRestore, opDelete, opDeleteSnapshot}

// Every boot reads all that exists, so little may.
const (
	maxVolumes   = 3
	maxSnapshots = 1
	maxGrowth    = 8
)

// provision is how a class gets the room for its volumes.
type provision string

const (
	thin     provision = "thin"
	pooled   provision = "pool"
	reserved provision = "reserved"
)

var provisions = []provision{thin, pooled, reserved}

// firstSize is that of a new volume, by filesystem.
var firstSize = map[string]int64{"ext4": 32 << 20, "xfs": 320 << 20}

// step is one operation on the volume or snapshot Name.
type step struct {
	Op        operation
	Name      string
	FSType    string
	Provision provision
	From      string `json:",omitempty"`
	File      string `json:",omitempty"`
	Size      int64  `json:",omitempty"`
}

func (s step) class() string { return s.FSType + "-" + string(s.Provision) }

// item is a volume or a snapshot, as it has been acknowledged.
type item struct {
	snapshot  bool
	fsType    string
	provision provision
	size      int64
	files     []string
	held      bool
}

// model is what the journal says that the node has.
type model struct {
	items   map[string]*item
	history []entry
	// pending is the step that was begun last, unless it has ended.
	pending *step
	// provision is that of the volumes that are made and worked on in this boot.
	provision provision
}

func (m *model) apply(e entry) {
	m.history = append(m.history, e)
	s := e.Step
	if e.Event == begun {
		m.pending = &s
		return
	}
	m.pending = nil
	if e.Event == dropped {
		return
	}
	it := m.items[s.Name]
	switch s.Op {
	case opCreate:
		m.items[s.Name] = &item{fsType: s.FSType, provision: s.Provision, size: s.Size}
	case opSnapshot, opClone, opRestore:
		from := m.items[s.From]
		m.items[s.Name] = &item{snapshot: s.Op == opSnapshot, fsType: from.fsType, provision: from.provision, size: from.size, files: slices.Clone(from.files)}
	case opAcquire, opRelease:
		it.held = s.Op == opAcquire
	case opWrite:
		it.files = append(it.files, s.File)
	case opExpand:
		it.size = s.Size
	case opDelete, opDeleteSnapshot:
		delete(m.items, s.Name)
	}
}

func (m *model) names(match func(*item) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.items)), func(name string) bool { return !match(m.items[name]) })
}

func isAnything(*item) bool    { return true }
func isSnapshot(it *item) bool { return it.snapshot }
func isVolume(it *item) bool   { return !it.snapshot }
func isHeld(it *item) bool     { return it.held }
func isFree(it *item) bool     { return isVolume(it) && !it.held }
func hasFiles(it *item) bool   { return isVolume(it) && len(it.files) > 0 }
func canGrow(it *item) bool    { return isVolume(it) && it.size < maxGrowth*firstSize[it.fsType] }

// next returns a step of the operation if one can be taken, and otherwise a step that brings that nearer.
func (m *model) next(op operation, random *rand.Rand) step {
	on := func(match func(*item) bool, otherwise operation) step {
		names := m.names(func(it *item) bool { return match(it) && it.provision == m.provision })
		if len(names) == 0 {
			return m.next(otherwise, random)
		}
		return m.stepOn(op, names[random.IntN(len(names))])
	}
	full := len(m.names(isVolume)) >= maxVolumes
	if full && (op == opCreate || op == opClone || op == opRestore) {
		return m.makeRoom(isVolume, opDelete, random)
	}
	switch op {
	case opAcquire:
		return on(isFree, opCreate)
	case opWrite, opRelease:
		return on(isHeld, opAcquire)
	case opExpand:
		return on(canGrow, opCreate)
	case opSnapshot:
		if len(m.names(isSnapshot)) >= maxSnapshots {
			return m.makeRoom(isSnapshot, opDeleteSnapshot, random)
		}
		return on(func(it *item) bool { return it.held && hasFiles(it) }, opWrite)
	case opClone:
		return on(hasFiles, opWrite)
	case opRestore, opDeleteSnapshot:
		return on(isSnapshot, opSnapshot)
	case opDelete:
		return on(isFree, opRelease)
	}
	fsType := []string{"ext4", "xfs"}[random.IntN(2)]
	return step{Op: opCreate, Name: m.newName(), FSType: fsType, Provision: m.provision, Size: firstSize[fsType]}
}

// makeRoom returns a step towards deleting an item. Those of another provision go first, as this boot needs none of them.
func (m *model) makeRoom(match func(*item) bool, deletion operation, random *rand.Rand) step {
	others := m.names(func(it *item) bool { return match(it) && it.provision != m.provision })
	if len(others) == 0 {
		return m.next(deletion, random)
	}
	name := others[random.IntN(len(others))]
	if m.items[name].held {
		return m.stepOn(opRelease, name)
	}
	return m.stepOn(deletion, name)
}

func (m *model) stepOn(op operation, name string) step {
	it := m.items[name]
	s := step{Op: op, Name: name, FSType: it.fsType, Provision: it.provision}
	switch op {
	case opWrite:
		s.File = m.newName()
	case opExpand:
		s.Size = 2 * it.size
	case opSnapshot, opClone, opRestore:
		s.From = name
		s.Name = m.newName()
	}
	return s
}

func (m *model) newName() string { return fmt.Sprintf("n%d", len(m.history)) }

// estimate is how long such a step has taken so far: in the same mode and in the same class, if there has been one.
func (m *model) estimate(s step, agent bool) time.Duration {
	var alike, sameOperation []time.Duration
	for _, e := range m.history {
		if e.Took == 0 || e.Step.Op != s.Op {
			continue
		}
		sameOperation = append(sameOperation, e.Took)
		if e.Agent == agent && e.Step.class() == s.class() {
			alike = append(alike, e.Took)
		}
	}
	switch {
	case len(alike) > 0:
		return median(alike)
	case len(sameOperation) > 0:
		return median(sameOperation)
	}
	return 200 * time.Millisecond
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)/2]
}
