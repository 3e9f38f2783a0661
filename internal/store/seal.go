package store

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strconv"
)

const (
	metaBucket = "meta"
	versionKey = "version"
	sealKey    = "seal"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(name, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(name, castagnoli), castagnoli, value)
}

// pack returns a value as it is stored. It may use the value's spare capacity.
func pack(name, value []byte) []byte {
	return binary.BigEndian.AppendUint32(value, checksum(name, value))
}

// unpack returns the item's value, or nil if it fails its checksum.
func (it item) unpack() []byte {
	n := len(it.value) - crc32.Size
	if n < 0 || binary.BigEndian.Uint32(it.value[n:]) != checksum(it.key, it.value[:n]) {
		return nil
	}
	return it.value[:n:n]
}

// tally sums over all records. It shows what no record's own checksum can: that one is missing, has
// another key than it was written under, or is an old version of itself.
type tally struct{ Keys, Values uint64 }

func tallyOf(bucket string, it item) tally {
	t := tally{Keys: 1<<32 + uint64(checksum([]byte(bucket), it.key))}
	if n := len(it.value) - crc32.Size; n >= 0 {
		t.Values = uint64(binary.BigEndian.Uint32(it.value[n:]))
	}
	return t
}

func (t *tally) add(other tally) {
	t.Keys += other.Keys
	t.Values += other.Values
}

func (t *tally) subtract(other tally) {
	t.Keys -= other.Keys
	t.Values -= other.Values
}

// seal is written with each commit, and speaks for that commit alone:
// a writer that knows nothing of seals leaves a stale one, which is ignored.
type seal struct {
	Txid, Version uint64
	Tally         tally
}

func (s seal) encode() []byte {
	value, _ := binary.Append(nil, binary.BigEndian, s) // its size is fixed
	return pack([]byte(sealKey), value)
}

// decodeSeal also reports whether the seal is sound, and that of commit txid.
func decodeSeal(it item, txid uint64) (seal, bool) {
	var s seal
	_, err := binary.Decode(it.unpack(), binary.BigEndian, &s)
	return s, err == nil && s.Txid == txid
}

func (c contents) meta(key string) item {
	i := slices.IndexFunc(c.buckets[metaBucket], func(it item) bool { return string(it.key) == key })
	if i < 0 {
		return item{}
	}
	return c.buckets[metaBucket][i]
}

// verify checks the records as a whole. It returns the seal that they should have, and whether they have it.
func (c contents) verify(opts Options) (actual seal, sealed bool, _ error) {
	if c.damage != nil {
		return actual, false, c.damage
	}
	stored, sealed := decodeSeal(c.meta(sealKey), c.txid)

	version, err := strconv.ParseUint(string(c.meta(versionKey).value), 10, 31)
	if err != nil || version < 1 || sealed && version != stored.Version {
		return actual, false, damaged("its format version is unreadable")
	}
	if int(version) > opts.Version {
		return actual, false, laterFormat(int(version), opts.Version)
	}

	actual = seal{Txid: c.txid, Version: version}
	allSound := true
	for bucket, items := range c.buckets {
		if bucket == metaBucket {
			continue
		}
		if opts.Buckets != nil && !slices.Contains(opts.Buckets, bucket) {
			return actual, false, damaged("it has the unknown bucket %.64q", bucket)
		}
		for _, it := range items {
			actual.Tally.add(tallyOf(bucket, it))
			allSound = allSound && it.unpack() != nil
		}
	}
	// A damaged value under the right key costs only its own record.
	if sealed && (actual.Tally.Keys != stored.Tally.Keys || allSound && actual.Tally.Values != stored.Tally.Values) {
		return actual, false, damaged("its records are not those that were last written")
	}
	return actual, sealed, nil
}
