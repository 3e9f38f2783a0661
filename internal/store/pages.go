package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"math"
)

// bbolt trusts its file: a bad page can make it skip records, loop, or allocate without bound.
// So the file is read here first, as plain bytes, and bbolt gets it only if it is sound.

// The layout of bbolt's file.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2
	metaSize    = 64 // magic, version, page size, flags, root, sequence, free list, pages, transaction, checksum
	headerSize  = 16 // of a page: id, kind, count, overflow
	elementSize = 16
	bucketSize  = 16 // root and sequence; the page of an inline bucket follows

	branchPage   = 0x01
	leafPage     = 0x02
	freeListPage = 0x10
	bucketFlag   = 0x01

	noFreeList  = math.MaxUint64
	minPageSize = 1 << 10
	maxPageSize = 1 << 16
)

var native = binary.NativeEndian

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

type metaPage struct{ pageSize, root, freeList, pages, txid uint64 }

func readMeta(file io.ReaderAt, offset uint64) (m metaPage, valid bool) {
	b := make([]byte, metaSize)
	if _, err := file.ReadAt(b, int64(offset)+headerSize); err != nil {
		return m, false
	}
	sum := fnv.New64a()
	_, _ = sum.Write(b[:56])
	m = metaPage{
		pageSize: uint64(native.Uint32(b[8:])),
		root:     native.Uint64(b[16:]),
		freeList: native.Uint64(b[32:]),
		pages:    native.Uint64(b[40:]),
		txid:     native.Uint64(b[48:]),
	}
	known := native.Uint32(b) == boltMagic && native.Uint32(b[4:]) == boltVersion
	return m, known && sum.Sum64() == native.Uint64(b[56:]) && m.pageSize >= minPageSize && m.pageSize <= maxPageSize
}

// newestMeta needs both meta pages, unlike bbolt: the unreadable one may be that of the last commit.
// With the error comes the best that is left, if any.
func newestMeta(file io.ReaderAt) (metaPage, error) {
	var found []metaPage
	if m, valid := readMeta(file, 0); valid {
		found = append(found, m)
	}
	for size := uint64(minPageSize); size <= maxPageSize; size *= 2 {
		if m, valid := readMeta(file, size); valid && m.pageSize == size {
			found = append(found, m)
			break
		}
	}
	if len(found) == 0 {
		return metaPage{}, damaged("it has no meta page")
	}
	older, newer := found[0], found[len(found)-1]
	if older.txid > newer.txid {
		older, newer = newer, older
	}
	if newer.txid != older.txid+1 {
		return newer, damaged("a meta page is lost, and perhaps the last commit with it")
	}
	return newer, nil
}

// item is a key with its value as stored.
type item struct{ key, value []byte }

// contents is what a file holds. After damage it is what could still be reached.
type contents struct {
	txid    uint64
	size    int64             // of the pages in use
	buckets map[string][]item // each in key order
	damage  error             // the first that was found
}

// walk visits each page at most once, so its time is linear whatever the file holds.
type walk struct {
	contents
	data     []byte
	pageSize uint64
	claimed  []bool
}

// readPages checks that each page is either free or in the tree, once, and well formed. Its error is one of I/O.
func readPages(file io.ReaderAt, size int64) (contents, error) {
	meta, damage := newestMeta(file)
	w := walk{contents: contents{txid: meta.txid, buckets: map[string][]item{}, damage: damage}, pageSize: meta.pageSize}
	if meta.pageSize == 0 {
		return w.contents, nil
	}
	pages := min(meta.pages, uint64(size)/meta.pageSize)
	if pages < meta.pages {
		w.fail("the file is cut short")
	}
	w.data = make([]byte, pages*meta.pageSize)
	w.size = int64(len(w.data))
	w.claimed = make([]bool, pages)
	if _, err := file.ReadAt(w.data, 0); err != nil {
		return contents{}, err
	}
	if meta.freeList != noFreeList {
		w.freeList(meta.freeList)
	}
	if meta.txid > 1 { // bbolt makes a file with an empty root, at transaction 1
		for _, bucket := range w.tree(nil, meta.root, bucketFlag) {
			w.buckets[string(bucket.key)] = w.bucket(bucket)
		}
	} else {
		w.page(meta.root)
	}
	for id := 2; id < len(w.claimed) && meta.freeList != noFreeList; id++ {
		if !w.claimed[id] {
			w.fail("page %d is neither in use nor free", id)
		}
	}
	return w.contents, nil
}

func (w *walk) fail(format string, args ...any) {
	if w.damage == nil {
		w.damage = damaged(format, args...)
	}
}

func (w *walk) claim(id uint64) bool {
	if id < 2 || id >= uint64(len(w.claimed)) || w.claimed[id] {
		w.fail("page %d is out of range or listed twice", id)
		return false
	}
	w.claimed[id] = true
	return true
}

// page is a page with its overflow.
type page []byte

func (p page) kind() uint16  { return native.Uint16(p[8:]) }
func (p page) count() uint64 { return uint64(native.Uint16(p[10:])) }

// page claims a page and its overflow. It returns nil if it cannot.
func (w *walk) page(id uint64) page {
	if !w.claim(id) {
		return nil
	}
	p := w.data[id*w.pageSize:]
	if native.Uint64(p) != id {
		w.fail("page %d has the header of another", id)
		return nil
	}
	length := 1 + uint64(native.Uint32(p[12:]))
	for i := uint64(1); i < length; i++ {
		if !w.claim(id + i) {
			return nil
		}
	}
	return p[:length*w.pageSize]
}

func (w *walk) freeList(id uint64) {
	p := w.page(id)
	if p == nil {
		return
	}
	count := p.count()
	ids := p[headerSize:]
	if count == math.MaxUint16 { // the real count comes first
		count = native.Uint64(ids)
		ids = ids[8:]
	}
	if p.kind() != freeListPage || count > uint64(len(ids)/8) {
		w.fail("the free list is malformed")
		return
	}
	for i := range count {
		w.claim(native.Uint64(ids[8*i:]))
	}
}

func (w *walk) bucket(b item) []item {
	if len(b.value) == bucketSize {
		return w.tree(nil, native.Uint64(b.value), 0)
	}
	if len(b.value) >= bucketSize+headerSize && native.Uint64(b.value) == 0 {
		inline := page(b.value[bucketSize:])
		items, end := inline.elements(0)
		if inline.kind() == leafPage && native.Uint64(inline) == 0 && end == len(inline) {
			return w.extend(nil, items)
		}
	}
	w.fail("bucket %.64q is malformed", b.key)
	return nil
}

// tree appends to all the items under a page. Each must have the given flags.
func (w *walk) tree(all []item, id uint64, flags uint32) []item {
	p := w.page(id)
	if p == nil {
		return all
	}
	items, _ := p.elements(flags)
	if len(items) == 0 {
		w.fail("page %d is malformed", id)
		return all
	}
	if p.kind() == leafPage {
		return w.extend(all, items)
	}
	for _, child := range items {
		first := len(all)
		all = w.tree(all, native.Uint64(child.value), flags)
		if first == len(all) || !bytes.Equal(all[first].key, child.key) {
			w.fail("page %d has a wrong key for a child", id)
		}
	}
	return all
}

func (w *walk) extend(all, items []item) []item {
	for _, it := range items {
		if len(all) > 0 && bytes.Compare(all[len(all)-1].key, it.key) >= 0 {
			w.fail("key %.64q is out of order", it.key)
		}
		all = append(all, it)
	}
	return all
}

// elements returns the items of a leaf, or those of a branch with page ids as values, and the offset
// at which they end, which is 0 if the page is malformed. bbolt packs keys and values right behind the
// elements, so a wrong count, offset or size shows as a gap or an overlap.
func (p page) elements(flags uint32) (items []item, end int) {
	next := headerSize + p.count()*elementSize
	if next > uint64(len(p)) || p.kind() != leafPage && p.kind() != branchPage {
		return nil, 0
	}
	items = make([]item, p.count())
	for i := range items {
		at := uint64(headerSize + i*elementSize)
		element := p[at : at+elementSize]
		var valueSize uint64
		if p.kind() == leafPage {
			if native.Uint32(element) != flags {
				return nil, 0
			}
			valueSize = uint64(native.Uint32(element[12:]))
			element = element[4:]
		}
		keyStart := at + uint64(native.Uint32(element))
		keyEnd := keyStart + uint64(native.Uint32(element[4:]))
		if keyStart != next || keyEnd == keyStart || keyEnd+valueSize > uint64(len(p)) {
			return nil, 0
		}
		next = keyEnd + valueSize
		items[i] = item{key: p[keyStart:keyEnd], value: p[keyEnd:next]}
		if p.kind() == branchPage {
			items[i].value = element[8:]
		}
	}
	return items, int(next)
}
