package manager

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"github.com/volkit/volkit/manager/internal/grant"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// User is an ordinary user of the host.
type User struct {
	UID int64 `json:"uid"`
	// GID, if set, becomes the group of a volume that is given to the user, unless the request has an FSGroup.
	GID *int64 `json:"gid,omitempty"`
}

// validateOwnership checks a request's user, group and ID map.
func validateOwnership(req Request) error {
	if err := req.IDMap.Validate(); err != nil {
		return err
	}
	if req.Spec != nil && req.Spec.Block && (req.User != nil || !req.IDMap.IsZero()) {
		return errors.New("a block volume takes no user or ID map, as its device node is the whole host's: open the path, and pass the descriptor to the workload")
	}
	if err := validateID("group", req.FSGroup, req.IDMap); err != nil || req.User == nil {
		return err
	}
	if err := validateID("user", &req.User.UID, req.IDMap); err != nil {
		return err
	}
	return validateID("group", req.User.GID, req.IDMap)
}

// validateID accepts a nil id.
func validateID(what string, id *int64, idMap mount.IDMap) error {
	if id == nil {
		return nil
	}
	if *id < 0 || *id >= math.MaxUint32 {
		return fmt.Errorf("%d is not a %s id", *id, what)
	}
	if _, mapped := idMap.Stored(*id); !mapped {
		return fmt.Errorf("%s %d is outside the ID map %v: give the id that the host sees, from %d to %d", what, *id, idMap, idMap.Host, idMap.Host+idMap.Count-1)
	}
	return nil
}

// checkUserCanArrive refuses a newcomer whose user could not use the path, before any call is made for it.
func (op *operation) checkUserCanArrive(h *holder) error {
	now := op.table.readHolder(h)
	if !now.Options.HasUser || now.inUse {
		return nil
	}
	return grant.CheckAncestors(op.root.Dir, now.Options.User)
}

// letUserIn opens the way to h's view. The note comes first and goes last, so that a sweep finds whatever a lost record leaves.
func (op *operation) letUserIn(h *holder) error {
	now := op.table.readHolder(h)
	if !now.Options.HasUser {
		return nil
	}
	if err := os.WriteFile(op.root.Abs(now.UserNote()), nil, 0o600); err != nil {
		return volume.Postpone(err)
	}
	return grant.Allow(op.root.Dir, now.Options.User.UID)
}

// letUserGo undoes letUserIn, once h's view is unmounted.
func (op teardown) letUserGo(h *holder) error {
	now := op.table.readHolder(h)
	if !now.Options.HasUser {
		return nil
	}
	return op.clearUserView(now.UserNote(), h.ViewPath, now.Options.User.UID)
}

// clearUserView removes what is left of an unmounted view: its mount point, the grant if this was its last use, and the note.
func (op teardown) clearUserView(note, view string, uid int64) error {
	op.removeMountPoint(view)
	err := grant.Revoke(op.root.Dir, uid, func() (bool, error) { return op.needsGrant(uid) })
	if err != nil {
		return err
	}
	err = os.Remove(op.root.Abs(note))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return volume.Postpone(err)
}

// needsGrant reports whether a user has a holder, or a view that is still mounted: its record may be lost, or its release under way.
func (op *operation) needsGrant(uid int64) (bool, error) {
	if op.table.hasHolderFor(uid) {
		return true, nil
	}
	views, err := op.root.List(record.UserDir(uid))
	if err != nil {
		return false, volume.Postpone(err)
	}
	for _, view := range views {
		info, err := op.root.Inspect(view)
		if err != nil || info.Mounted {
			return true, err
		}
	}
	return false, nil
}

// hasHolderFor reports whether a holder is certain to take a user's grant away when it goes. One that is only admitted
// may leave without a teardown, and makes the grant anew if it stays.
func (t *volumeTable) hasHolderFor(uid int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, byName := range t.holders {
		for _, h := range byName {
			if h.Options.HasUser && h.Options.User.UID == uid && h.state != holderAdmitted && !isReleasing(h) {
				return true
			}
		}
	}
	return false
}

// ownerIfEmpty returns who is to own h's volume or sub-path if it is still empty, or nil if it stays as it is.
func (op *operation) ownerIfEmpty(h *holder) *mount.Owner {
	access := op.options(h).OfView()
	if !access.HasUser || access.ReadOnly || !isFork(h) && forbidsOwnership(op.usage.Traits) {
		return nil
	}
	rivals := op.table.holdersOf(op.volume, func(other *holder) bool {
		theirs := other.Options
		writesThere := other.View.NeedsUndo() && !isReleasing(other) && !theirs.ReadOnly && theirs.SubPath == access.SubPath
		return other != h && writesThere && theirs.HasUser
	})
	if len(rivals) > 0 { // it has been given already, to a workload that may be running
		return nil
	}
	owner := mount.Owner{GID: -1}
	owner.UID, _ = access.IDMap.Stored(access.User.UID) // validateID has checked the range
	if access.User.GID >= 0 && !access.HasGroup {
		owner.GID, _ = access.IDMap.Stored(access.User.GID)
	}
	return &owner
}

// keepsOwnership puts forbidsOwnership into words.
const keepsOwnership = "a host path, an NFS export or a volume under the fsGroupPolicy None keeps its ownership"

// userIgnored says why h's user is not given even a volume that is empty, or is "".
func userIgnored(h *holder, traits volume.Traits) string {
	options := h.Options
	if !options.HasUser || options.ReadOnly || isFork(h) || !forbidsOwnership(traits) {
		return ""
	}
	return fmt.Sprintf("the volume is not given to user %d, as %s: if that user cannot write there, change the owner yourself", options.User.UID, keepsOwnership)
}

// forbidsOwnership reports whether a plugin wants its files left alone. One that gives a reason for ignoring
// a group only follows kubelet's default against a long walk, which an empty directory does not need.
func forbidsOwnership(traits volume.Traits) bool {
	return traits.KeepOwnership && traits.GroupIgnored == ""
}
