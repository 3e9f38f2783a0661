package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/internal/atomicfile"
)

// Mark is the last resort after Wait has failed for ticket. It leaves one bit about a record, as the name of an
// empty file, which a full disk usually still takes. If the Write never gets to disk, the next Open gives the
// record to Options.Amend. A mark names the last commit, so the next one, which has the Write, makes it void.
func (s *Store) Mark(ticket uint64, key Key) error {
	s.mu.Lock()
	needed := writeOf(ticket) > s.durable && !s.closed
	path := s.markPath(s.seal.Txid, key)
	if needed {
		s.marks[path] = true
	}
	s.mu.Unlock()
	if !needed {
		return nil
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

const markInfix = ".mark-"

func (s *Store) markPath(txid uint64, key Key) string {
	return fmt.Sprintf("%s%s%d-%s", s.path, markInfix, txid, fileName(key.Bucket+"/"+key.Name))
}

func (s *Store) findMarks() error {
	dir, base := filepath.Split(s.path)
	entries, err := os.ReadDir(filepath.Clean(dir))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), base+markInfix) {
			s.marks[dir+entry.Name()] = true
		}
	}
	return err
}

// dropMarks follows a commit. It needs s.mu.
func (s *Store) dropMarks() {
	for path := range s.marks {
		_ = os.Remove(path) // it is void in any case
	}
	clear(s.marks)
}
