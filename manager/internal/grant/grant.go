// Package grant lets one ordinary user through a closed root, to that user's views and nothing else.
//
// The views are in users/<uid>. That directory and the root stay the manager's, and each has a POSIX ACL entry that lets
// the user search it, but not list or change it. So no mode that the user sets inside a volume lets anyone else in.
package grant

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/volume"
)

// mu orders the changes to a root's ACL, which holders of different volumes share. No other process owns that root.
var mu sync.Mutex

// Allow makes a user's directory, and opens the way to it. A repeat changes only what has been undone.
func Allow(root string, uid int64) error {
	mu.Lock()
	defer mu.Unlock()
	err := allow(root, uid)
	if errors.Is(err, errors.ErrUnsupported) {
		return verdict.Refusef(errors.ErrUnsupported, "user %d cannot be let in, as the filesystem of %q has no POSIX ACLs: put the root on one that has", uid, root)
	}
	if err != nil {
		return volume.Postpone(fmt.Errorf("cannot let user %d in: %w", uid, err))
	}
	return nil
}

func allow(root string, uid int64) error {
	if err := closeEntries(root); err != nil {
		return err
	}
	if err := os.MkdirAll(userDir(root, uid), 0o700); err != nil {
		return err
	}
	if err := os.Chmod(filepath.Join(root, record.UsersDir), 0o711); err != nil {
		return err
	}
	for _, dir := range []string{userDir(root, uid), root} {
		if err := edit(dir, func(list acl) acl { return list.withSearch(uid) }); err != nil {
			return err
		}
	}
	return nil
}

// closeEntries takes from others whatever only the root's own mode has kept from them.
func closeEntries(root string) error {
	info, err := os.Stat(root)
	if err != nil || info.Mode()&search != 0 {
		return err
	}
	// Otherwise the first plugin to need this directory would choose its mode.
	if err := os.MkdirAll(filepath.Join(root, "plugins"), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == record.UsersDir || entry.Type() == fs.ModeSymlink {
			continue
		}
		info, err := entry.Info()
		if err == nil && info.Mode()&0o007 != 0 {
			err = os.Chmod(filepath.Join(root, entry.Name()), info.Mode()&^0o007)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Revoke undoes Allow, unless needed says otherwise. No Allow comes between that answer and the change.
func Revoke(root string, uid int64, needed func() (bool, error)) error {
	mu.Lock()
	defer mu.Unlock()
	keep, err := needed()
	if err != nil || keep {
		return err
	}
	for _, dir := range []string{root, userDir(root, uid)} {
		err := edit(dir, func(list acl) acl { return list.withoutSearch(uid) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return volume.Postpone(fmt.Errorf("cannot shut user %d out: %w", uid, err))
		}
	}
	// Whatever keeps these is another user's, or a leftover in its own right.
	_ = os.Remove(userDir(root, uid))
	_ = os.Remove(filepath.Join(root, record.UsersDir))
	return nil
}

// Check says what has become of an Allow, if it no longer holds.
func Check(root string, user record.User) error {
	closed, err := firstClosed(user, root, filepath.Join(root, record.UsersDir), userDir(root, user.UID))
	if closed != "" {
		return fmt.Errorf("user %d can no longer pass through %q", user.UID, closed)
	}
	return err
}

// CheckAncestors refuses a user who could not get as far as the root. The directories above it are not ours to open.
func CheckAncestors(root string, user record.User) error {
	var ancestors []string
	for dir := root; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		ancestors = append(ancestors, filepath.Dir(dir))
	}
	closed, err := firstClosed(user, ancestors...)
	if closed != "" {
		return verdict.Invalidf("user %d cannot pass through %q, which is above the root: allow it (setfacl -m u:%d:x), or use a root elsewhere", user.UID, closed, user.UID)
	}
	return volume.Postpone(err)
}

// firstClosed returns the first of dirs that user may not search, or "". It knows of no supplementary groups.
func firstClosed(user record.User, dirs ...string) (string, error) {
	if user.UID == 0 {
		return "", nil
	}
	for _, dir := range dirs {
		list, aclErr := readACL(dir)
		owner, ownerErr := ownerOf(dir)
		if err := cmp.Or(aclErr, ownerErr); err != nil {
			return "", err
		}
		if !list.letsSearch(owner, user) {
			return dir, nil
		}
	}
	return "", nil
}

func userDir(root string, uid int64) string {
	return filepath.Join(root, filepath.FromSlash(record.UserDir(uid)))
}
