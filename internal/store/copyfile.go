package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/volkit/volkit/internal/atomicfile"
)

const (
	copyVersion = 1
	// copyHeader has the version, the commit that the record was copied from, and the record's name.
	copyHeader  = "volkit-record %d %d %q\n"
	copyTrailer = "\n%08x\n"
	trailerSize = 10
	hashSize    = 16
)

// recordCopy is the content of one file among the copies.
type recordCopy struct {
	name  string
	txid  uint64
	value []byte // nil if the copy is damaged, or is to be removed
}

// fileName turns any name into one that every filesystem takes.
func fileName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:hashSize])
}

func trailer(body []byte) []byte {
	return fmt.Appendf(nil, copyTrailer, crc32.Checksum(body, castagnoli))
}

func (c recordCopy) encode() []byte {
	body := append(fmt.Appendf(nil, copyHeader, copyVersion, c.txid, c.name), c.value...)
	return append(body, trailer(body)...)
}

// decodeCopy returns what is certain of a file: of a damaged one, the name at most.
func decodeCopy(file string, data []byte) (recordCopy, error) {
	body := data[:max(0, len(data)-trailerSize)]
	sound := bytes.Equal(data[len(body):], trailer(body))
	header, value, _ := bytes.Cut(body, []byte("\n"))
	fields := bytes.SplitN(header, []byte(" "), 4)
	if len(fields) > 1 && sound {
		if version, _ := strconv.Atoi(string(fields[1])); version > copyVersion {
			return recordCopy{}, laterFormat(version, copyVersion)
		}
	}
	if len(fields) < 4 {
		return recordCopy{}, nil
	}
	name, err := strconv.Unquote(string(fields[3]))
	if err != nil || fileName(name) != file {
		return recordCopy{}, nil
	}
	txid, err := strconv.ParseUint(string(fields[2]), 10, 64)
	if err != nil || !sound {
		return recordCopy{name: name}, nil
	}
	return recordCopy{name: name, txid: txid, value: value}, nil
}

// readCopies returns the copies by file name. Drafts and other strangers are left out.
func readCopies(dir string) (map[string]recordCopy, error) {
	found := map[string]recordCopy{}
	if dir == "" {
		return found, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		hash, err := hex.DecodeString(entry.Name())
		if err != nil || len(hash) != hashSize || !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		data, _ := os.ReadFile(path) // an unreadable copy is a damaged one
		found[entry.Name()], err = decodeCopy(entry.Name(), data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return found, nil
}

// store writes or removes the copy. The caller syncs dir.
func (c recordCopy) store(dir string) error {
	path := filepath.Join(dir, fileName(c.name))
	if c.value == nil {
		err := os.Remove(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	data := c.encode()
	err := atomicfile.Replace(path, data)
	if noRoom(err) && overwrite(path, data) == nil {
		return nil
	}
	return err
}

// overwrite uses the blocks that a file has. A crash may tear it, which the next Open mends from the state file.
func overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // Sync has the last word
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if old := info.Size(); old < int64(len(data)) { // only growing can fail for want of room, so it comes first
		if _, err := f.WriteAt(data[old:], old); err != nil {
			return errors.Join(err, f.Truncate(old))
		}
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(len(data))), f.Sync())
}
