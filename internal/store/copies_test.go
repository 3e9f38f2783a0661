package store_test

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/internal/store"
)

func (r root) copyOf(name string) string { return filepath.Join(r.copies, store.FileName(name)) }

// garble changes text wherever a file has it.
func (r root) garble(path, text string) {
	data, err := os.ReadFile(path)
	require.NoError(r, err)
	require.True(r, bytes.Contains(data, []byte(text)))
	require.NoError(r, os.WriteFile(path, bytes.ReplaceAll(data, []byte(text), []byte("X"+text[1:])), 0o600))
}

func (r root) lose() { require.NoError(r, os.Remove(r.file)) }

func assets(pairs ...string) records {
	all := records{}
	for i := 0; i < len(pairs); i += 2 {
		all[asset(pairs[i], "").Key] = pairs[i+1]
	}
	return all
}

func TestOnlyAWriteOfACopiedRecordWaitsForTheCopy(t *testing.T) {
	r := newRoot(t)
	s, _ := r.open(r.options())
	release := s.HoldCopies()
	create := s.Write(asset("a", "v"))
	require.NoError(t, s.Wait(t.Context(), s.Write(put("holder", "v"))))
	require.NoError(t, s.Wait(t.Context(), s.Write(put("holder", "w"))))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, s.Wait(ended, create), context.Canceled)
	release()
	require.NoError(t, s.Wait(t.Context(), create))
	assert.FileExists(t, r.copyOf("a"))
	require.NoError(t, s.Wait(t.Context(), s.Write(asset("a", ""))))
	assert.NoFileExists(t, r.copyOf("a"))
}

func TestACopyThatFailsFailsOnlyItsOwnWrite(t *testing.T) {
	r := newRoot(t)
	require.NoError(t, os.MkdirAll(filepath.Join(r.copyOf("a"), "obstacle"), 0o700))
	s, _ := r.open(r.options())
	bad := s.Write(asset("a", "v"))
	good := s.Write(asset("b", "v"))
	assert.ErrorContains(t, s.Wait(t.Context(), bad), "second copy")
	assert.NoError(t, s.Wait(t.Context(), good))
	require.NoError(t, os.RemoveAll(r.copyOf("a")))
	assert.NoError(t, s.Wait(t.Context(), bad))
}

func TestARebuildRestoresWhatWasNotDeletedAndCanBeCutShort(t *testing.T) {
	r := newRoot(t)
	r.write()
	const odd = "volume/../a \"b\"\nç"
	r.write(asset(odd, "old"), asset(odd, "new\nline"), asset("gone", "v"), asset("gone", ""), put("holder", "v"))
	r.lose()
	// These are the states that a rebuild takes the file through.
	for _, data := range [][]byte{nil, make([]byte, 100), blankFile(t)} {
		r.replace(data)
		_, _, err := r.try(r.options())
		require.ErrorIs(t, err, store.ErrDamaged)
		assert.Equal(t, assets(odd, "new\nline"), r.rebuild())
		assert.Equal(t, assets(odd, "new\nline"), r.read())
	}
}

func TestADamagedCopyCostsOnlyItsRecord(t *testing.T) {
	r := newRoot(t)
	r.write(asset("a", "first"), asset("b", "second"), asset("c", "third"))
	spoil := func() {
		r.garble(r.copyOf("a"), "first")
		require.NoError(t, os.WriteFile(r.copyOf("b"), nil, 0o600))
	}
	whole := assets("a", "first", "b", "second", "c", "third")

	spoil()
	assert.Equal(t, whole, r.read())
	r.lose()
	assert.Equal(t, whole, r.rebuild(), "Open has mended the copies")

	spoil()
	r.garble(r.file, "version")
	assert.Equal(t, whole, r.rebuild(), "the damaged file still had them")

	spoil()
	r.lose()
	assert.Equal(t, assets("a", "", "c", "third"), r.rebuild(), "a legible name stays taken")
}

func TestADamagedRecordIsMendedFromItsCopy(t *testing.T) {
	r := newRoot(t)
	r.write(asset("a", "first"))
	r.garble(r.file, "first")
	assert.Equal(t, assets("a", "first"), r.read())
	require.NoError(t, os.RemoveAll(r.copies))
	assert.Equal(t, assets("a", "first"), r.read())
}

func TestOpenBringsCopiesIntoLine(t *testing.T) {
	r := newRoot(t)
	r.write(asset("changed", "old"), asset("deleted", "old"))
	s, _ := r.open(store.Options{Version: 1}) // as if killed before the copies
	require.NoError(t, s.Wait(t.Context(), s.Write(asset("changed", "new"), asset("deleted", ""), asset("added", "new"))))
	require.NoError(t, s.Close())
	r.read()
	r.lose()
	assert.Equal(t, assets("changed", "new", "added", "new"), r.rebuild())
}

func TestAFileFromABackupLosesNoLaterRecord(t *testing.T) {
	r := newRoot(t)
	r.write(asset("early", "v"))
	backup := r.bytes()
	r.write(asset("late", "v"))
	r.replace(backup)
	for range 2 {
		assert.Equal(t, assets("early", "v", "late", "v"), r.read())
	}
}

func TestCopiesOfEveryFormatAreRead(t *testing.T) {
	r := newRoot(t)
	require.NoError(t, os.CopyFS(r.copies, os.DirFS("../../testdata/state/records-v1")))
	got := r.rebuild()
	assert.Len(t, got, 3)
	assert.Contains(t, got[asset("volume/made", "").Key], `"name":"made"`)

	later := []byte("volkit-record 2 and more")
	later = fmt.Appendf(later, "\n%08x\n", crc32.Checksum(later, crc32.MakeTable(crc32.Castagnoli)))
	require.NoError(t, os.WriteFile(r.copyOf("later"), later, 0o600))
	_, _, err := r.try(r.options())
	assert.ErrorIs(t, err, store.ErrVersion)
}

func TestAMarkHoldsUntilTheNextCommit(t *testing.T) {
	r := newRoot(t)
	r.write(put("holder", "ready"))
	opts := r.options()
	opts.Around = func(func() error) error { return syscall.ENOSPC }
	s, _ := r.open(opts)
	c := put("holder", "releasing")
	ticket := s.Write(c)
	require.ErrorIs(t, s.Wait(t.Context(), ticket), syscall.ENOSPC)
	require.NoError(t, s.Mark(ticket, c.Key))
	require.ErrorIs(t, s.Close(), syscall.ENOSPC)
	marks, err := filepath.Glob(r.file + ".mark-*")
	require.NoError(t, err)
	require.Len(t, marks, 1)

	opts = r.options()
	opts.Amend = func(store.Change) []byte { return []byte("amended") }
	s, got := r.open(opts)
	require.NoError(t, s.Close())
	assert.Equal(t, records{c.Key: "amended"}, got)
	assert.NoFileExists(t, marks[0])
	assert.Equal(t, got, r.read())

	r.write(put("holder", "ready"))
	require.NoError(t, os.WriteFile(marks[0], nil, 0o600)) // as if its removal had been lost
	_, got = r.open(opts)
	assert.Equal(t, records{c.Key: "ready"}, got)
}

func TestMendingADamagedChecksumLeavesASoundFile(t *testing.T) {
	r := newRoot(t)
	r.write(asset("a", "first"))
	data := r.bytes()
	data[bytes.Index(data, []byte("first"))+len("first")] ^= 1
	r.replace(data)
	for range 2 {
		assert.Equal(t, assets("a", "first"), r.read())
	}
}
