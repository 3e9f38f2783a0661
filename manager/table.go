package manager

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// volumeTable is the volumes and holders of a node, in memory.
//
// Two kinds of lock guard them. mu guards memory alone, is taken only by this type's methods, and never
// spans I/O or a plugin's code. Each volume's own lock is held by one operation for as long as its calls take.
//
// Every field of a volume or a holder is written under mu. The steps, paths and size are written only by the
// operation that has the volume's lock, which may therefore read them as they are. (A new volume gets its first size before anyone knows its key.)
// All else can be changed
// at any time by a call that has yet to get that lock, so an operation reads it through readVolume and readHolder.
type volumeTable struct {
	db  *record.DB
	now func() time.Time

	mu      sync.Mutex
	volumes map[string]*volumeEntry       // by key
	holders map[string]map[string]*holder // by workload, then name
	// leftovers are the paths whose unknown content has been reported.
	leftovers map[string]bool
	// lastRelease is the ticket of the last intent to release.
	lastRelease record.Ticket
	lastSerial  uint64
	// clock ticks as each Acquire begins and ends, so that Prune can tell which came after it began.
	clock uint64
}

// volumeEntry is a volume in memory.
type volumeEntry struct {
	record.Volume
	key     string
	serial  uint64 // of its record.VolumeName, from its first save
	holders []*holder
	// unpublished lists the holders in that state.
	unpublished []*holder

	// deletingAs is the name under which the volume is being deleted, or "". It then admits no holder.
	deletingAs string

	// suspect says that its driver has come back since it was last checked.
	suspect bool

	// interruptible says that the call in flight builds something, and that its plugin is a volume.Interruptible.
	interruptible bool
	lock          oplock.Lock
	// pins counts the calls and operations that are using the entry. It stays in the table while there is one, so a key has one lock.
	pins int

	unsaved        bool
	unsavedHolders []*holder
	ticket         record.Ticket // of its last save
}

// holder is a holder in memory.
type holder struct {
	record.Holder
	volume *volumeEntry
	state  holderState

	// inUse says that a workload may have the path: an Acquire has returned it, or its mount was found in place.
	inUse bool
	// adopted says that the target was found in place, and that the plugin has yet to confirm it.
	adopted bool
	// discarded says that a fork which is being released has lost its writes. It is never acquired again.
	discarded bool
	// acquirers counts the calls of Acquire in progress, and lastAcquire is the table's clock at the last.
	acquirers   int
	lastAcquire uint64

	unsaved bool
	ticket  record.Ticket // of its last save
}

func newVolumeTable(db *record.DB, now func() time.Time, stored *record.Contents) *volumeTable {
	t := &volumeTable{
		db:        db,
		now:       now,
		volumes:   map[string]*volumeEntry{},
		holders:   map[string]map[string]*holder{},
		leftovers: map[string]bool{},
	}
	for _, v := range stored.Volumes {
		t.restore(v)
	}
	for _, leftover := range stored.Leftovers {
		t.leftovers[leftover] = true
	}
	return t
}

// entryLocked returns the entry for key, making a blank one if need be. Pin it before mu is unlocked.
func (t *volumeTable) entryLocked(key string) *volumeEntry {
	if t.volumes[key] == nil {
		t.volumes[key] = &volumeEntry{Volume: record.NewVolume(key), key: key}
	}
	return t.volumes[key]
}

// pin returns the entry for key, and keeps it in the table until unpin.
func (t *volumeTable) pin(key string) *volumeEntry {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.entryLocked(key)
	v.pins++
	return v
}

// each calls visit, under mu, for every entry.
func (t *volumeTable) each(visit func(*volumeEntry)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, v := range t.volumes {
		visit(v)
	}
}

// pinMatching is pin for each entry that matches. match is called under mu.
func (t *volumeTable) pinMatching(match func(*volumeEntry) bool) (byPlugin map[string][]*volumeEntry) {
	byPlugin = map[string][]*volumeEntry{}
	t.each(func(v *volumeEntry) {
		if match(v) {
			v.pins++
			byPlugin[v.Usage.Plugin] = append(byPlugin[v.Usage.Plugin], v)
		}
	})
	return byPlugin
}

// pinHolder returns a holder with its volume pinned, or nil.
func (t *volumeTable) pinHolder(id record.HolderID) *holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holderLocked(id)
	if h != nil {
		h.volume.pins++
	}
	return h
}

func (t *volumeTable) unpin(v *volumeEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v.pins--
	if v.pins == 0 && v.deletingAs == "" && v.stateLocked() == volumeAbsent {
		delete(t.volumes, v.key)
	}
}

func (t *volumeTable) holderLocked(id record.HolderID) *holder {
	return t.holders[id.Workload][id.Name]
}

func (t *volumeTable) indexLocked(h *holder) {
	h.volume.holders = append(h.volume.holders, h)
	if t.holders[h.Workload] == nil {
		t.holders[h.Workload] = map[string]*holder{}
	}
	t.holders[h.Workload][h.Name] = h
}

func (t *volumeTable) unindexLocked(h *holder) {
	h.volume.holders = without(h.volume.holders, h)
	delete(t.holders[h.Workload], h.Name)
	if len(t.holders[h.Workload]) == 0 {
		delete(t.holders, h.Workload)
	}
}

func without(holders []*holder, h *holder) []*holder {
	return slices.DeleteFunc(holders, func(other *holder) bool { return other == h })
}

// update runs change under mu. It may write to v's record and, if h is not nil, to h's. The next save stores them.
func (t *volumeTable) update(v *volumeEntry, h *holder, change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	v.markUnsavedLocked(h)
}

func (v *volumeEntry) markUnsavedLocked(h *holder) {
	v.unsaved = true
	if h != nil && !h.unsaved {
		h.unsaved = true
		v.unsavedHolders = append(v.unsavedHolders, h)
	}
}

// save queues what has changed in v, and any further changes, for one commit. It returns the ticket to wait for.
func (t *volumeTable) save(v *volumeEntry, with ...record.Change) record.Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.saveLocked(v, with...)
}

func (t *volumeTable) saveLocked(v *volumeEntry, changes ...record.Change) record.Ticket {
	if v.unsaved {
		if v.serial == 0 {
			t.lastSerial++
			v.serial = t.lastSerial
		}
		changes = append(changes, v.changesLocked()...)
	}
	if len(changes) > 0 {
		v.ticket = t.db.Write(changes...)
	}
	for _, h := range v.unsavedHolders {
		h.unsaved = false
		h.ticket = v.ticket
	}
	v.unsaved = false
	v.unsavedHolders = nil
	return v.ticket
}

func (v *volumeEntry) changesLocked() []record.Change {
	name := v.recordNameLocked()
	stored := &v.Volume
	if v.stateLocked() == volumeAbsent {
		stored = nil
	}
	changes := []record.Change{record.SetVolume(name, stored)}
	for _, h := range v.unsavedHolders {
		stored := &h.Holder
		if h.state == holderGone {
			stored = nil
		}
		changes = append(changes, record.SetHolder(name, h.OwnPath(), stored))
	}
	return changes
}

func (v *volumeEntry) recordNameLocked() record.VolumeName {
	return record.VolumeName{Serial: v.serial, Key: v.key}
}

// volumeFacts is the parts of a volume that can change under an operation, as of one instant.
type volumeFacts struct {
	state volumeState
	usage *record.Usage
	// idle says that no holder stands in the way of unstaging.
	idle    bool
	holders int
	// attachment is the one in force, and external says that it was passed in.
	attachment volume.Attachment
	external   bool
	size       *record.Size
	canGrow    bool
	name       record.VolumeName
	ticket     record.Ticket
}

func (t *volumeTable) readVolume(v *volumeEntry) volumeFacts {
	t.mu.Lock()
	defer t.mu.Unlock()
	facts := volumeFacts{
		state:      v.stateLocked(),
		usage:      v.Usage,
		idle:       v.idleLocked(),
		holders:    len(v.holders),
		attachment: v.Attachment,
		size:       v.Size,
		canGrow:    v.canGrowLocked(),
		name:       v.recordNameLocked(),
		ticket:     v.ticket,
	}
	if v.ExternalAttachment != nil {
		facts.attachment = *v.ExternalAttachment
		facts.external = true
	}
	return facts
}

// readKey is readVolume for a volume that may have no entry.
func (t *volumeTable) readKey(key string) volumeFacts {
	v := t.pin(key)
	defer t.unpin(v)
	return t.readVolume(v)
}

// readHolder returns a copy of h as it is now.
func (t *volumeTable) readHolder(h *holder) holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	return *h
}

// holdersOf returns v's holders that match. match is called under mu.
func (t *volumeTable) holdersOf(v *volumeEntry, match func(*holder) bool) []*holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	var found []*holder
	for _, h := range v.holders {
		if match(h) {
			found = append(found, h)
		}
	}
	return found
}

func anyHolder(*holder) bool        { return true }
func isReady(h *holder) bool        { return h.Phase == record.Ready }
func isReleasing(h *holder) bool    { return h.Phase == record.Releasing }
func isNotReleasing(h *holder) bool { return h.Phase != record.Releasing }

// findHolderLocked returns a holder that matches, a releasing one only if there
// is no other. It is always the same one, as errors name it.
func (v *volumeEntry) findHolderLocked(match func(*holder) bool) *holder {
	var found *holder
	for _, h := range v.holders {
		if match(h) && (found == nil || comesBefore(h, found)) {
			found = h
		}
	}
	return found
}

func comesBefore(a, b *holder) bool {
	if isReleasing(a) != isReleasing(b) {
		return isReleasing(b)
	}
	return compareHolders(Holder(a.HolderID), Holder(b.HolderID)) < 0
}

func sortedHolders(holders iter.Seq[*holder]) []*holder {
	return slices.SortedFunc(holders, func(a, b *holder) int {
		return compareHolders(Holder(a.HolderID), Holder(b.HolderID))
	})
}

// volumePaths is what the records explain in a volume's directory.
type volumePaths struct {
	// current has the staging directory, and each holder's target, view, note, overlay and layers.
	current map[string]bool
	// former has the targets of holders that have left, where a mount may yet arrive.
	former map[string]record.HolderID
	// miscounted lists the targets, now unpublished, for which the plugin may still count a publish.
	miscounted []string
}

func (t *volumeTable) paths(v *volumeEntry) volumePaths {
	t.mu.Lock()
	defer t.mu.Unlock()
	paths := volumePaths{current: map[string]bool{v.Staging: true}, former: map[string]record.HolderID{}}
	for _, h := range v.holders {
		paths.current[h.Target] = true
		paths.current[h.ViewPath] = true
		paths.current[h.UserNote()] = true
		if isFork(h) {
			paths.current[h.ForkPath] = true
			paths.current[record.LayersPath(h.ForkPath)] = true
		}
		if h.Miscounted && h.Publish.State == record.None {
			paths.miscounted = append(paths.miscounted, h.Target)
		}
	}
	for _, f := range v.Former {
		paths.former[f.Target] = f.HolderID
		if f.Miscounted {
			paths.miscounted = append(paths.miscounted, f.Target)
		}
	}
	return paths
}

// setLeftover records whether unknown content is at a path, and reports whether that is news.
func (t *volumeTable) setLeftover(path string, present bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leftovers[path] == present {
		return false
	}
	if present {
		t.leftovers[path] = true
	} else {
		delete(t.leftovers, path)
	}
	t.db.Write(record.SetLeftover(path, present))
	return true
}

func (t *volumeTable) leftoverPaths() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.leftovers))
}
