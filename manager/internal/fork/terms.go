package fork

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/volume"
)

const plainTerms = "no cap and no ID map"

// termsLink is a symlink that holds the terms, as that is written whole or not at all.
func (l Layers) termsLink() string { return filepath.Join(l.Dir, "terms") }

// terms puts in words all that decides where the writes are, and what their owners mean.
func (l Layers) terms() string {
	var parts []string
	if l.Size > 0 {
		parts = append(parts, fmt.Sprintf("a cap of %d bytes", l.Size))
	}
	if !l.IDMap.IsZero() {
		parts = append(parts, fmt.Sprintf("the ID map %v", l.IDMap))
	}
	if len(parts) == 0 {
		return plainTerms
	}
	return strings.Join(parts, " and ")
}

func (l Layers) noteTerms() error {
	if l.terms() == plainTerms {
		return nil
	}
	err := os.Symlink(l.terms(), l.termsLink())
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// CheckTerms refuses to take over a directory that was made with another cap or ID map, which would hide its writes.
func (l Layers) CheckTerms() error {
	found, err := os.Readlink(l.termsLink())
	if errors.Is(err, fs.ErrNotExist) {
		found = plainTerms
	} else if err != nil {
		return volume.Postpone(err)
	}
	if found != l.terms() {
		return verdict.Refusef(volume.ErrConflict, "this holder's earlier fork is in %q, and has %s: ask for the same to get its writes back", l.Dir, found)
	}
	return nil
}
