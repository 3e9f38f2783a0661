package store

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"log/slog"
	"math"
	"path/filepath"
	"slices"

	"github.com/volkit/volkit/internal/atomicfile"
)

// align queues what makes the records of the copied bucket and their copies agree, and returns
// the records as they will be. The file has the say, unless it has lost what a copy still has, or is older than the copy.
func (s *Store) align(records []Change, copies map[string]recordCopy) []Change {
	restore := func(c recordCopy) Change {
		key := Key{s.opts.CopyBucket, c.name}
		s.opts.Logger.Warn("restoring a record from its second copy", slog.String("key", c.name))
		s.pending[key] = update{value: bytes.Clone(c.value)}
		return Change{key, c.value}
	}
	owe := func(name string, value []byte) {
		s.copier.owe(&debt{recordCopy: recordCopy{name: name, txid: s.seal.Txid, value: bytes.Clone(value)}})
	}

	matched := map[string]bool{}
	keysInDoubt := false
	for i, r := range records {
		file := fileName(r.Name)
		c := copies[file]
		matched[file] = true
		switch {
		case c.value != nil && (r.Value == nil || c.txid > s.seal.Txid && !bytes.Equal(r.Value, c.value)):
			records[i] = restore(c)
		case r.Value == nil:
			keysInDoubt = keysInDoubt || c.name == ""
		case !bytes.Equal(r.Value, c.value) || c.txid > s.seal.Txid:
			owe(r.Name, r.Value)
		}
	}
	for file, c := range copies {
		switch {
		case matched[file] || c.name == "":
		case c.value != nil && (c.txid > s.seal.Txid || keysInDoubt): // a copy is ahead of a file that came from a backup
			records = append(records, restore(c))
		default:
			owe(c.name, nil)
		}
	}
	slices.SortFunc(records, func(a, b Change) int { return cmp.Compare(a.Name, b.Name) })
	return records
}

// rebuild starts the file afresh with the copied records. It works in place, so the lock is never let go.
// It removes no copy, and the file counts as damaged until its one commit, so it can be cut short and repeated.
func (s *Store) rebuild(old contents, copies map[string]recordCopy) error {
	if s.readOnly != nil {
		return s.readOnly
	}
	if err := s.salvage(old, copies); err != nil {
		return err
	}
	if err := s.keepAside(); err != nil {
		return err
	}
	s.dropMarks()
	if err := errors.Join(s.file.Truncate(0), s.file.Sync()); err != nil {
		return err
	}
	records := batch{}
	for file, c := range copies {
		if c.value == nil {
			s.opts.Logger.Error("a record is lost, as its second copy is damaged too", slog.String("file", filepath.Join(s.opts.CopyDir, file)))
		}
		if c.name != "" { // without a value, it keeps its name taken as a damaged record
			records[Key{s.opts.CopyBucket, c.name}] = update{value: append([]byte{}, c.value...)}
		}
	}
	if err := s.create(records); err != nil {
		return err
	}
	found, err := s.read()
	if err != nil {
		return err
	}
	s.load(found, copies)
	s.copier.flush()
	return found.damage
}

// salvage copies the records that can still be reached in a damaged file, where
// their copy is damaged, or where the file is from before there were copies.
func (s *Store) salvage(old contents, copies map[string]recordCopy) error {
	neverCopied := len(copies) == 0
	var debts []*debt
	for _, it := range old.buckets[s.opts.CopyBucket] {
		record := recordCopy{name: string(it.key), txid: old.txid, value: it.unpack()}
		file := fileName(record.name)
		c, exists := copies[file]
		if record.value != nil && (neverCopied || exists && c.value == nil) {
			copies[file] = record
			debts = append(debts, &debt{recordCopy: record})
		}
	}
	if len(debts) == 0 {
		return nil
	}
	err := s.copier.storeAll(debts)
	for _, d := range debts {
		err = cmp.Or(err, d.err)
	}
	return err
}

func (s *Store) keepAside() error {
	data, err := io.ReadAll(io.NewSectionReader(s.file, 0, math.MaxInt64))
	if err != nil || len(data) == 0 {
		return err
	}
	s.opts.Logger.Warn("keeping the damaged state file", slog.String("file", s.opts.RebuildAside))
	return atomicfile.Write(s.opts.RebuildAside, data)
}
