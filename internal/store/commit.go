package store

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// update is the newest change of a record that is not on disk yet.
type update struct {
	value []byte // nil deletes
	write uint64 // the number of the Write that gave it
	// For a copied record: the Writes that wait for it, and whether the file lacked it.
	waiters []uint64
	isNew   bool
}

type batch map[Key]update

// commit writes a batch in one transaction. Only one runs at a time.
func (s *Store) commit(b batch) error {
	if s.readOnly != nil {
		return s.readOnly
	}
	next := s.seal
	err := guard(func() error {
		return s.db.Update(func(tx *bolt.Tx) error {
			if err := s.reserve(tx.Size(), b.size()); err != nil && b.onlyGrows(tx) {
				return err
			}
			// A commit whose last sync failed has taken effect all the same.
			if last, ok := sealIn(tx); ok && last.Txid != next.Txid {
				next = last
			}
			for key, u := range b {
				isNew, err := apply(tx, key, u.value, &next.Tally)
				if err != nil {
					return err
				}
				if isNew && len(u.waiters) > 0 {
					u.isNew = true
					b[key] = u
				}
			}
			return putSeal(tx, &next)
		})
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.seal = next
	s.mu.Unlock()
	_ = s.db.View(func(tx *bolt.Tx) error { return s.reserve(tx.Size(), 0) }) // the next commit minds a failure
	return nil
}

// apply changes one record, and keeps the tally. An empty value is stored as a damaged one.
func apply(tx *bolt.Tx, key Key, value []byte, t *tally) (isNew bool, _ error) {
	bucket, err := bucketOf(tx, key.Bucket)
	if err != nil {
		return false, err
	}
	name := []byte(key.Name)
	old := bucket.Get(name)
	if old != nil {
		t.subtract(tallyOf(key.Bucket, item{name, old}))
	}
	if value == nil {
		return false, bucket.Delete(name)
	}
	stored := []byte{0}
	if len(value) > 0 {
		stored = pack(name, value)
	}
	t.add(tallyOf(key.Bucket, item{name, stored}))
	return old == nil, bucket.Put(name, stored)
}

func bucketOf(tx *bolt.Tx, name string) (*bolt.Bucket, error) {
	if bucket := tx.Bucket([]byte(name)); bucket != nil {
		return bucket, nil
	}
	return tx.CreateBucket([]byte(name))
}

// sealIn returns the seal of the commit before tx, if that left one.
func sealIn(tx *bolt.Tx) (seal, bool) {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return seal{}, false
	}
	key := []byte(sealKey)
	return decodeSeal(item{key, meta.Get(key)}, uint64(tx.ID())-1)
}

func putSeal(tx *bolt.Tx, s *seal) error {
	meta, err := bucketOf(tx, metaBucket)
	if err != nil {
		return err
	}
	s.Txid = uint64(tx.ID())
	return errors.Join(
		meta.Put([]byte(versionKey), strconv.AppendUint(nil, s.Version, 10)),
		meta.Put([]byte(sealKey), s.encode()),
	)
}

const (
	minSpare    = 256 << 10
	reserveStep = 32 << 10
)

// reserve keeps blocks allocated beyond the pages in use, so that records can be changed and deleted on a full
// disk. bbolt never overwrites a page in use, so changing every record at once takes as much room again.
func (s *Store) reserve(inUse, incoming int64) error {
	want := 2*inUse + minSpare + incoming
	if want <= s.reserved {
		return nil
	}
	want += reserveStep - want%reserveStep
	if err := allocate(s.file, s.reserved, want); err != nil {
		return err
	}
	s.reserved = want
	return nil
}

func (b batch) size() (size int64) {
	for key, u := range b {
		size += int64(len(key.Name) + len(u.value))
	}
	return size
}

// onlyGrows reports whether the batch has no claim on the reserve: it adds
// records, and none of its Writes just changes or deletes what is there.
func (b batch) onlyGrows(tx *bolt.Tx) bool {
	adds := map[uint64]bool{}
	var edits []uint64
	for key, u := range b {
		bucket := tx.Bucket([]byte(key.Bucket))
		if bucket != nil && bucket.Get([]byte(key.Name)) != nil {
			edits = append(edits, u.write)
		} else if u.value != nil {
			adds[u.write] = true
		}
	}
	for _, write := range edits {
		if !adds[write] {
			return false
		}
	}
	return len(adds) > 0
}

func noRoom(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// guard turns what bbolt does on a file that is damaged while open, a panic or a fault in its memory map, into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, v)
		}
	}()
	return f()
}
