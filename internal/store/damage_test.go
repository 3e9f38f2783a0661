package store_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/volkit/volkit/internal/store"
)

// records has "" for a record that is reported as damaged.
type records map[store.Key]string

func (r records) in(bucket string) records {
	r = maps.Clone(r)
	maps.DeleteFunc(r, func(k store.Key, _ string) bool { return k.Bucket != bucket })
	return r
}

// root is a folder with a file whose bucket "assets" is copied.
type root struct {
	*testing.T
	file, copies string
}

func newRoot(t *testing.T) root {
	dir := t.TempDir()
	return root{t, filepath.Join(dir, "db"), filepath.Join(dir, "records")}
}

func (r root) options() store.Options {
	return store.Options{Version: 1, Buckets: []string{"assets", "b", "inline"}, CopyBucket: "assets", CopyDir: r.copies}
}

func (r root) try(opts store.Options) (*store.Store, records, error) {
	all := records{}
	opts.Load = func(c store.Change) { all[c.Key] = string(c.Value) }
	s, err := store.Open(r.file, opts)
	return s, all, err
}

func (r root) open(opts store.Options) (*store.Store, records) {
	s, all, err := r.try(opts)
	require.NoError(r, err)
	r.Cleanup(func() { _ = s.Close() })
	return s, all
}

func (r root) read() records {
	s, all := r.open(r.options())
	require.NoError(r, s.Close())
	return all
}

func (r root) rebuild() records {
	opts := r.options()
	opts.RebuildAside = r.file + ".damaged"
	s, all := r.open(opts)
	require.NoError(r, s.Close())
	return all
}

// write commits each change by itself.
func (r root) write(changes ...store.Change) {
	s, _ := r.open(r.options())
	for _, c := range changes {
		require.NoError(r, s.Wait(r.Context(), s.Write(c)))
	}
	require.NoError(r, s.Close())
}

func (r root) bytes() []byte {
	data, err := os.ReadFile(r.file)
	require.NoError(r, err)
	return data
}

func (r root) replace(data []byte) { require.NoError(r, os.WriteFile(r.file, data, 0o600)) }

func asset(name, value string) store.Change {
	c := store.Change{Key: store.Key{Bucket: "assets", Name: name}}
	if value != "" {
		c.Value = []byte(value)
	}
	return c
}

// span is the part of a page that holds something.
type span struct{ start, length int }

// pagesByKind has bbolt say what each page is, and returns the bytes in use.
func (r root) pagesByKind() (map[string][]span, []byte) {
	data := r.bytes()
	db, err := bolt.Open(r.file, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	require.NoError(r, err)
	size := db.Info().PageSize
	kinds := map[string][]span{}
	add := func(kind string, id int) {
		used := len(bytes.TrimRight(data[id*size:(id+1)*size], "\x00"))
		kinds[kind] = append(kinds[kind], span{id * size, max(used, 16)})
	}
	require.NoError(r, db.View(func(tx *bolt.Tx) error {
		data = data[:tx.Size()]
		for id := 0; id*size < len(data); id++ {
			info, err := tx.Page(id)
			require.NoError(r, err)
			switch {
			case id == int(tx.Cursor().Bucket().Root()):
				add("inline buckets", id)
			case info.Type == "free":
				add("free", id)
			default:
				add(info.Type, id)
				for range info.OverflowCount {
					id++
					add("overflow", id)
				}
			}
		}
		return nil
	}))
	require.NoError(r, db.Close())
	return kinds, data
}

func TestAnyDamageGivesTheWholeStateOrSaysSo(t *testing.T) {
	r := newRoot(t)
	var changes []store.Change
	for i := range 40 {
		changes = append(changes, put(fmt.Sprintf("record-%d", i), strings.Repeat("v", os.Getpagesize()/20)))
	}
	for i := range 5 {
		changes = append(changes, asset(fmt.Sprint("volume/", i), strings.Repeat("a", os.Getpagesize()/3)))
	}
	r.write(append(changes,
		put("large", strings.Repeat("l", 3*os.Getpagesize())),
		store.Change{Key: store.Key{Bucket: "inline", Name: "small"}, Value: []byte("s")},
		asset("volume/2", ""),
		put("last", "acknowledged"),
	)...)
	want := r.read()
	kinds, sound := r.pagesByKind()
	require.ElementsMatch(t, []string{"meta", "freelist", "branch", "leaf", "overflow", "inline buckets", "free"}, slices.Collect(maps.Keys(kinds)))

	random := rand.New(rand.NewPCG(1, 2))
	size := os.Getpagesize()
	harms := map[string]func(page []byte, at span){
		"bit in the header":   func(p []byte, _ span) { p[random.IntN(16)] ^= 1 << random.IntN(8) },
		"bit in the elements": func(p []byte, _ span) { p[16+random.IntN(64)] ^= 1 << random.IntN(8) },
		"bit anywhere":        func(p []byte, at span) { p[random.IntN(at.length)] ^= 1 << random.IntN(8) },
		"low count":           func(p []byte, _ span) { p[10] = byte(random.IntN(int(p[10]) + 1)) },
		"huge count":          func(p []byte, _ span) { copy(p[10:], "\xff\xff\x00\x00\x00\x00\xff\xff\xff\xff\x0f") },
		"points at itself":    func(p []byte, at span) { binary.NativeEndian.PutUint64(p[24:], uint64(at.start/size)) },
		"zeroed tail":         func(p []byte, at span) { clear(p[random.IntN(at.length):]) },
		"another's content":   func(p []byte, _ span) { copy(p[8:], sound[random.IntN(len(sound)/size)*size+8:]) },
		"bit in a key": func(p []byte, _ span) {
			for _, key := range []string{"record-", "volume/", "small", "large", "version"} {
				if i := bytes.LastIndex(p, []byte(key)); i >= 0 {
					p[i+random.IntN(len(key)+1)] ^= 1 << random.IntN(7)
					return
				}
			}
		},
	}
	outcomes := map[string]int{}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		for _, harm := range slices.Sorted(maps.Keys(harms)) {
			for round := range 4 {
				at := kinds[kind][random.IntN(len(kinds[kind]))]
				what := fmt.Sprintf("%s, %s, round %d", kind, harm, round)
				data := bytes.Clone(sound)
				harms[harm](data[at.start:at.start+size], at)
				r.replace(data)

				expected := maps.Clone(want)
				s, got, err := r.try(r.options())
				if err != nil {
					require.ErrorIs(t, err, store.ErrDamaged, what)
					require.True(t, bytes.Equal(data, r.bytes()), "%s: a refusal changes nothing", what)
					outcomes["refused"]++
					expected = want.in("assets")
					got = r.rebuild()
				} else {
					require.NoError(t, s.Close(), what)
					outcomes["opened"]++
				}
				for key, value := range got {
					if _, known := expected[key]; known && value == "" && key.Bucket != "assets" {
						expected[key] = ""
						outcomes["record reported"]++
					}
				}
				require.True(t, maps.Equal(expected, got), what)

				r.write(put("next", "write"))
				expected[put("next", "").Key] = "write"
				require.True(t, maps.Equal(expected, r.read()), what)
			}
		}
	}
	assert.Len(t, outcomes, 3, outcomes)
}

func TestASoundFileIsNeverCalledDamaged(t *testing.T) {
	r := newRoot(t)
	random := rand.New(rand.NewPCG(3, 4))
	want := records{}
	for round := range 80 {
		s, got := r.open(r.options())
		require.True(t, maps.Equal(want, got), "round %d", round)
		// Long keys make a deep tree, and deleting whole runs of them collapses it.
		first, length, deleting := random.IntN(400), random.IntN(400), random.IntN(2) == 0
		if round%20 == 19 {
			first, length, deleting = 0, 800, true
		}
		var changes []store.Change
		for i := first; i < first+length; i++ {
			c := put(fmt.Sprintf("%0300d", i), strings.Repeat("v", 1+random.IntN(1<<random.IntN(14))))
			want[c.Key] = string(c.Value)
			if deleting {
				c.Value = nil
				delete(want, c.Key)
			}
			changes = append(changes, c)
		}
		require.NoError(t, s.Wait(t.Context(), s.Write(changes...)))
		require.NoError(t, s.Close())
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, n := range []int{1_000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "db")
			opts := store.Options{Version: 1, Load: func(store.Change) {}}
			s, err := store.Open(path, opts)
			require.NoError(b, err)
			for i := range n {
				ticket := s.Write(put(fmt.Sprintf("%016d", i), strings.Repeat("v", 400)))
				if i%1000 == 0 {
					require.NoError(b, s.Wait(b.Context(), ticket))
				}
			}
			require.NoError(b, s.Close())
			for b.Loop() {
				s, err := store.Open(path, opts)
				require.NoError(b, err)
				require.NoError(b, s.Close())
			}
		})
	}
}

// blankFile is what bbolt makes before the first commit.
func blankFile(t *testing.T) []byte {
	r := newRoot(t)
	db, err := bolt.Open(r.file, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	return r.bytes()
}
