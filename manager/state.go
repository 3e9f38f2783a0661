package manager

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/volkit/volkit/internal/store"
	"github.com/volkit/volkit/volume"
)

const (
	formatVersion = 1
	stateFile     = "state.db"
	volumesDir    = "volumes"
	recordsDir    = "records"

	volumesBucket   = "volumes"
	assetsBucket    = "assets"
	leftoversBucket = "leftovers"
)

// ErrNeedsRebuild comes with ErrDamaged when the state file as a whole is lost, and Config.Rebuild is the way back.
var ErrNeedsRebuild = errors.New("open once with Rebuild")

func (m *Manager) openState() error {
	err := m.loadState()
	switch {
	case errors.Is(err, ErrDamaged):
		return volume.Refuse(fmt.Errorf("%w; nothing was unmounted: %w, then acquire each live holder again", err, ErrNeedsRebuild))
	case errors.Is(err, ErrVersion):
		return volume.Refuse(err)
	case errors.Is(err, ErrLocked):
		return fmt.Errorf("%w: close that one, or use another root", err)
	case err != nil:
		return err
	}
	// Made after the file, so that the directory without the file proves a loss.
	if err := os.MkdirAll(m.abs(volumesDir), 0o750); err != nil {
		return errors.Join(err, m.store.Close())
	}
	return nil
}

func (m *Manager) storeOptions() store.Options {
	_, err := os.Stat(m.abs(volumesDir))
	opts := store.Options{
		Version:       formatVersion,
		Buckets:       []string{volumesBucket, assetsBucket, leftoversBucket},
		CopyBucket:    assetsBucket,
		CopyDir:       m.abs(recordsDir),
		Used:          err == nil,
		AllowReadOnly: m.cfg.AllowReadOnly,
		Amend:         asReleasing,
		Logger:        m.log,
		Around:        func(commit func() error) error { return m.cfg.around("commit", commit) },
	}
	if m.cfg.Rebuild {
		opts.RebuildAside = fmt.Sprintf("%s.damaged-%d", m.abs(stateFile), m.cfg.now().UnixNano())
	}
	return opts
}

func (m *Manager) loadState() (err error) {
	m.volumes, m.workloads, m.leftovers = map[string]*vol{}, map[string]byName{}, map[string]bool{}
	m.assets, m.unfinished, m.owners = map[string]*asset{}, map[*asset]bool{}, map[string]*asset{}
	var unreadable []store.Change
	opts := m.storeOptions()
	opts.Load = func(c store.Change) {
		if !m.load(c) {
			unreadable = append(unreadable, store.Change{Key: c.Key})
		}
	}
	m.store, err = store.Open(m.abs(stateFile), opts)
	if err != nil {
		return err
	}
	for _, v := range m.volumes {
		v.recover()
	}
	for _, c := range unreadable {
		m.log.Error("a record in the state file is damaged", zap.String("bucket", c.Bucket), zap.String("key", c.Name))
		if _, key, isHolder := parseRecordName(c.Name); c.Bucket == volumesBucket && isHolder && m.volumes[key] != nil {
			v := m.volumes[key]
			v.Damaged, v.dirty = true, true
			m.save(v, c)
		}
	}
	return nil
}

// load takes in one record, and reports whether it was sound.
func (m *Manager) load(c store.Change) bool {
	serial, key, isHolder := parseRecordName(c.Name)
	switch bucket := c.Bucket; {
	case bucket == volumesBucket && !isHolder:
		v := m.loaded(serial, key)
		var rec volumeRecord
		if json.Unmarshal(c.Value, &rec) != nil || rec.Use == nil || rec.Use.Spec == nil || !filepath.IsLocal(rec.Staging) {
			return false
		}
		v.volumeRecord = rec
	case bucket == volumesBucket:
		h := &holder{v: m.loaded(serial, key), started: true, kept: true}
		if json.Unmarshal(c.Value, &h.holderRecord) != nil || !filepath.IsLocal(h.Target) {
			return false
		}
		h.inUse = h.Phase == StateReady
		m.index(h)
	case bucket == assetsBucket:
		return m.loadAsset(c)
	case bucket == leftoversBucket:
		if filepath.IsLocal(c.Name) {
			m.leftovers[c.Name] = true
		}
	}
	return true
}

// loaded returns the volume under key, which counts as damaged until its record has been read.
func (m *Manager) loaded(serial uint64, key string) *vol {
	v := m.volumes[key]
	if v == nil {
		v = newVol(key)
		v.Down, v.Damaged, v.serial, m.serial = false, true, serial, max(serial, m.serial)
		m.volumes[key] = v
	}
	return v
}

var unknownUse = &use{Spec: &volume.Spec{}}

func newVol(key string) *vol {
	return &vol{key: key, holders: map[string]*holder{}, volumeRecord: volumeRecord{
		Use: unknownUse, Staging: path.Join(volumesDir, key, "staging"), Down: true,
	}}
}

// recover allows for whatever may have happened after the record was written. One commit thus
// covers all the calls of an Acquire or a Release: only a ready holder vouches for its steps.
func (v *vol) recover() {
	vouched := false
	for _, h := range v.holders {
		if h.Publish.State != stepDone {
			h.Late = true
		}
		if h.Phase == StateReady && h.Publish.State == stepDone {
			vouched = true
		} else {
			h.Publish.State = stepDoubt
		}
	}
	for _, s := range []*step{&v.Attach, &v.Stage} {
		if !v.Down && (!vouched || s.State == stepNone) {
			s.State = stepDoubt
		}
	}
}

// The functions below need m.mu, except for locked and update.

func (m *Manager) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// update changes v, and h if it is not nil, in memory. The next save writes them.
func (m *Manager) update(v *vol, h *holder, f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	v.touch(h)
}

func (v *vol) touch(h *holder) {
	v.dirty = true
	if h != nil && !h.dirty {
		h.dirty, v.changed = true, append(v.changed, h)
	}
}

// absent reports whether there is nothing to remember of the volume.
func (v *vol) absent() bool {
	return v.Down && len(v.holders) == 0 && len(v.Former) == 0 && v.Size == nil
}

// save queues what has changed in v, with any further changes, for one commit. It returns the ticket to wait for.
func (m *Manager) save(v *vol, changes ...store.Change) uint64 {
	if v.dirty {
		name := m.recordName(v)
		changes = append(slices.Grow(changes, 1+len(v.changed)), change(volumesBucket, name, &v.volumeRecord, v.absent()))
		for _, h := range v.changed {
			h.dirty = false
			changes = append(changes, change(volumesBucket, name+"/"+h.key(), &h.holderRecord, h.gone))
		}
	}
	if len(changes) > 0 {
		v.ticket = m.store.Write(changes...)
	}
	for _, h := range v.changed {
		h.ticket = v.ticket
	}
	v.dirty, v.changed = false, nil
	return v.ticket
}

// recordName starts with a serial number, and a holder's extends it. Records that are written together
// are thus neighbours in the file, and a commit writes a few pages instead of one for each hash.
func (m *Manager) recordName(v *vol) string {
	if v.serial == 0 {
		m.serial++
		v.serial = m.serial
	}
	return hex.EncodeToString(binary.BigEndian.AppendUint64(nil, v.serial)) + "-" + v.key
}

func parseRecordName(name string) (serial uint64, key string, isHolder bool) {
	name, _, isHolder = strings.Cut(name, "/")
	number, key, _ := strings.Cut(name, "-")
	serial, _ = strconv.ParseUint(number, 16, 64) // the checksum covers the name
	return serial, strings.Clone(key), isHolder
}

func change[R any](bucket, name string, record *R, deleted bool) store.Change {
	c := store.Change{Key: store.Key{Bucket: bucket, Name: name}}
	if !deleted {
		var err error
		if c.Value, err = json.Marshal(record); err != nil {
			panic(err) // records hold only validated plain data, so this is a bug of ours
		}
	}
	return c
}

// maxFormer bounds a record. A late mount beyond it is reported as a leftover instead of being undone.
const maxFormer = 256

// forget removes a holder, and leaves a note of its target if the plugin may not be done with it.
func (m *Manager) forget(h *holder) {
	v := h.v
	h.gone = true
	m.unindex(h)
	v.unspend(h)
	v.touch(h)
	note := former{Holder: h.Holder, Target: h.Target, Miscounted: h.Miscounted && !v.Down}
	if h.Late {
		note.Until = m.cfg.now().Add(noteLife)
	}
	if i := v.former(h.Target); i >= 0 {
		note.Miscounted = note.Miscounted || v.Former[i].Miscounted
		if !h.Late {
			note.Until = v.Former[i].Until
		}
		v.Former = slices.Delete(v.Former, i, i+1)
	}
	if note.Miscounted || !note.Until.IsZero() {
		v.Former = append(v.Former[max(0, len(v.Former)+1-maxFormer):], note)
	}
}

func (v *vol) former(target string) int {
	return slices.IndexFunc(v.Former, func(f former) bool { return f.Target == target })
}

func (v *vol) unspend(h *holder) {
	v.spent = slices.DeleteFunc(v.spent, func(other *holder) bool { return other == h })
}

// setLeftover records whether unknown content is at a path, and reports whether that is news.
func (m *Manager) setLeftover(recorded string, present bool) bool {
	if m.leftovers[recorded] == present {
		return false
	}
	if m.leftovers[recorded] = true; !present {
		delete(m.leftovers, recorded)
	}
	m.store.Write(change(leftoversBucket, recorded, &struct{}{}, !present))
	return true
}
