package node

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// claimsDir has a note for each volume that was made from a claim. The volume has the claim's name,
// and the note holds its namespace, so that a namesake from another is not given the same data.
const claimsDir = "claims"

// claimNotes orders the changes to the notes. Between processes, the root's lock does.
var claimNotes sync.Mutex

func (c *call) notePath(name string) string {
	return filepath.Join(c.n.cfg.Root, claimsDir, fmt.Sprintf("%x", sha256.Sum256([]byte(name))))
}

// claimNamespace returns the namespace of the claim from which a volume was made, or "" if there is none.
func (c *call) claimNamespace(name string) (string, error) {
	if !c.exists(manager.KindVolume, name) {
		return "", nil
	}
	data, err := os.ReadFile(c.notePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), volume.Postpone(err)
}

// noteClaim says for which namespace, if any, a name is about to be used. It leaves an existing volume's note alone.
func (c *call) noteClaim(name, namespace string) error {
	claimNotes.Lock()
	defer claimNotes.Unlock()
	if c.exists(manager.KindVolume, name) {
		return nil
	}
	return c.writeNoteLocked(name, namespace)
}

func (c *call) writeNoteLocked(name, namespace string) error {
	path := c.notePath(name)
	old, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && namespace == "", err == nil && string(old) == namespace+"\n":
		return nil
	case namespace == "":
		return os.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(namespace+"\n"))
}

// createFor creates a volume, and notes its claim first, as a create that is cut short may be finished by Reconcile.
func (c *call) createFor(ctx context.Context, r manager.CreateRequest) error {
	if err := c.noteClaim(r.Name, r.Namespace); err != nil {
		return volume.Postpone(fmt.Errorf("cannot record the volume's claim: %w", err))
	}
	_, err := c.m.Create(ctx, r)
	if err != nil {
		_ = c.noteClaim(r.Name, "") // a note that stays is replaced by the next create
		return err
	}
	if r.Namespace == "" {
		return nil
	}
	// A rival may have replaced the note. The manager accepts one namespace for a name, and it was this one.
	claimNotes.Lock()
	defer claimNotes.Unlock()
	return c.writeNoteLocked(r.Name, r.Namespace)
}

// claim returns the claim of that name in the files.
func (c *call) claim(name string) (claim manifest.Claim, err error) {
	for _, set := range c.sets {
		claim, err = set.Claim(name)
		if !errors.Is(err, volume.ErrNotFound) {
			break
		}
	}
	return claim, err
}

// checkOwner refuses a claim whose name is that of another namespace's volume.
func (c *call) checkOwner(claim manifest.Claim) error {
	owner, err := c.claimNamespace(claim.Name)
	if err != nil || owner == "" || owner == claim.Namespace {
		return err
	}
	return refusef(volume.ErrConflict, "volume %q was made for claim %q, not for %q: name the first to use it, or rename the second",
		claim.Name, owner+"/"+claim.Name, claim.Namespace+"/"+claim.Name)
}

// createdName returns the name under which to look for a created volume, given its own or its claim's.
func (c *call) createdName(name string) (string, error) {
	if namespace, bare, qualified := strings.Cut(name, "/"); qualified && !c.exists(manager.KindVolume, name) {
		owner, err := c.claimNamespace(bare)
		if owner != "" && owner == namespace {
			return bare, nil
		}
		return name, err
	}
	owner, err := c.claimNamespace(name)
	if err != nil || owner == "" {
		return name, err
	}
	claim, err := c.claim(name)
	switch {
	case errors.Is(err, volume.ErrNotFound):
		return name, nil
	case err != nil:
		return "", err
	}
	return name, c.checkOwner(claim)
}
