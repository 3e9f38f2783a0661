// Package record is what the manager keeps on disk: the records, their names, and the paths under the root.
//
// There is one [Volume] for each volume that is up or owed something, one [Holder] for each of its holders,
// and one [Asset] for each volume or snapshot that was created here. A record holds all that teardown and
// repair need, and says what was meant: only the kernel says what is.
//
// The JSON of these types is the state format, so a key is never renamed or given another meaning.
// Paths in a record are relative to the root, with forward slashes.
package record

import (
	"cmp"
	"time"

	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Progress is how far a step has got.
type Progress string

// The values of Progress.
const (
	// None means that nothing was done, or that it has been undone.
	None Progress = ""
	// InDoubt means that something may have been done.
	InDoubt Progress = "doubt"
	// Done means that the plugin and the kernel agreed.
	Done Progress = "done"
	// Skipped means that the plugin has no such step.
	Skipped Progress = "skipped"
)

// Step is an attach, a stage, a publish or a view. All but State is what the kernel showed when it was last done.
type Step struct {
	State   Progress `json:"state,omitempty"`
	Boot    string   `json:"boot,omitempty"`
	Mounted bool     `json:"mounted,omitempty"`
	MountID uint64   `json:"mountID,omitempty"`
	FileID  uint64   `json:"fileID,omitempty"`
}

// NeedsUndo reports whether the step's inverse is owed: it is after any call that may have reached the plugin.
func (s Step) NeedsUndo() bool { return s.State == InDoubt || s.State == Done }

// Confirmed reports whether the step has ever been seen to succeed since it was last undone.
func (s Step) Confirmed() bool { return s.Boot != "" }

// Holds reports whether the record gives no reason to take the step again. A new boot voids what was done.
func (s Step) Holds(boot string) bool {
	return s.State == Skipped || s.State == Done && s.Boot == boot
}

// Usage is how a volume is used by all its holders. It never changes once made.
type Usage struct {
	Plugin string        `json:"plugin"`
	Spec   *volume.Spec  `json:"spec"`
	Traits volume.Traits `json:"traits,omitzero"`
}

// Volume is a volume on this node.
type Volume struct {
	Usage   *Usage `json:"use"`
	Staging string `json:"staging"`
	Attach  Step   `json:"attach,omitzero"`
	// Attachment is what our own attach returned. ExternalAttachment was passed in, and takes its place.
	Attachment         volume.Attachment  `json:"attachment,omitzero"`
	ExternalAttachment *volume.Attachment `json:"given,omitempty"`
	// DetachTries counts the spaced tries to detach that got NOT_FOUND, and DetachTriedAt is when the last was.
	DetachTries   int       `json:"notFound,omitempty"`
	DetachTriedAt time.Time `json:"notFoundAt,omitzero"`
	Stage         Step      `json:"stage,omitzero"`
	// BareStaging is the FileID of the staging directory with nothing mounted on it.
	BareStaging uint64         `json:"bare,omitempty"`
	Former      []FormerTarget `json:"former,omitempty"`
	// BusyInBoot is the boot in which a mount was forced from a process that still used it.
	BusyInBoot string `json:"busy,omitempty"`
	Size       *Size  `json:"size,omitempty"`
	// Down says that nothing is held or owed. Only Former and Size keep such a record alive.
	Down bool `json:"down,omitempty"`
	// Damaged says that this record, or a holder's, could not be read.
	Damaged bool         `json:"damaged,omitempty"`
	Retry   *retry.State `json:"trouble,omitempty"`
}

// NewVolume returns the record of a volume of which nothing is known.
func NewVolume(key string) Volume {
	return Volume{Usage: &Usage{Spec: &volume.Spec{}}, Staging: stagingPath(key), Down: true}
}

// Size tracks a volume's growth. It is replaced, never changed.
type Size struct {
	Requested int64 `json:"requested"`
	Confirmed int64 `json:"confirmed"`
	// Offline says that the storage can grow only while the volume is down.
	Offline bool `json:"offline,omitempty"`
	// NodeOwed says that the filesystem has yet to follow; Deferred, that it cannot until it is staged afresh.
	NodeOwed bool         `json:"nodeOwed,omitempty"`
	Deferred bool         `json:"deferred,omitempty"`
	Retry    *retry.State `json:"trouble,omitempty"`
}

// StorageOwed reports whether a size was asked for and is not confirmed. s may be nil.
func (s *Size) StorageOwed() bool { return s != nil && s.Requested > s.Confirmed }

// FilesystemOwed reports whether the filesystem has yet to follow the storage. s may be nil.
func (s *Size) FilesystemOwed() bool { return s != nil && s.NodeOwed }

// HolderID names a holder.
type HolderID struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
}

// String returns "workload/name".
func (id HolderID) String() string { return id.Workload + "/" + id.Name }

// FormerTarget is the target of a holder that has left, kept while the plugin may still have it in mind.
type FormerTarget struct {
	HolderID
	Target string `json:"target"`
	// Until is when to stop looking for a mount that arrives late.
	Until time.Time `json:"until,omitzero"`
	// Miscounted is what Holder.Miscounted was.
	Miscounted bool `json:"miscounted,omitempty"`
}

// Access is the options that a holder cannot change.
type Access struct {
	ReadOnly       bool        `json:"readOnly,omitempty"`
	SubPath        string      `json:"subPath,omitempty"`
	HasGroup       bool        `json:"hasGroup,omitempty"`
	Group          int64       `json:"group,omitempty"`
	SELinuxLabel   string      `json:"seLinuxLabel,omitempty"`
	NoSuid         bool        `json:"noSuid,omitempty"`
	NoDev          bool        `json:"noDev,omitempty"`
	NoExec         bool        `json:"noExec,omitempty"`
	HasUser        bool        `json:"hasUser,omitempty"`
	User           User        `json:"user,omitzero"`
	IDMap          mount.IDMap `json:"idMap,omitzero"`
	ExcludeWriters bool        `json:"excludeWriters,omitempty"`
	// Overlay makes the holder a fork. ReadOnly is then set too, as that is what it may do to the volume.
	Overlay     bool  `json:"overlay,omitempty"`
	OverlaySize int64 `json:"overlaySize,omitempty"`
}

// OfView returns what a view has to enforce. That of a fork is of its overlay, which is writable and has the ID map already.
func (a Access) OfView() Access {
	if a.Overlay {
		a.ReadOnly = false
		a.IDMap = mount.IDMap{}
	}
	return a
}

// User is the one ordinary user who can reach a holder's path. GID is -1 if none was given.
type User struct {
	UID int64 `json:"uid"`
	GID int64 `json:"gid"`
}

// NeedsView reports whether the holder's path is a view, whatever its plugin publishes.
func (a Access) NeedsView() bool {
	return a.SubPath != "" || a.NoSuid || a.NoDev || a.NoExec || a.HasUser || !a.IDMap.IsZero()
}

// Options are the parts of a request that belong to one holder.
type Options struct {
	Access
	Secret       volume.SecretRef    `json:"secret,omitzero"`
	WorkloadInfo volume.WorkloadInfo `json:"workloadInfo,omitzero"`
}

// Phase is what is wanted of a holder or an asset.
type Phase string

// The phases. A holder is acquiring, ready or releasing; an asset is creating, ready, deleting or retained.
const (
	Acquiring Phase = "acquiring"
	Ready     Phase = "ready"
	Releasing Phase = "releasing"
	Creating  Phase = "creating"
	Deleting  Phase = "deleting"
	// Retained is an asset that has been deleted, and whose data stays.
	Retained Phase = "retained"
	// Damaged stands for an asset whose record could not be read. It is never stored.
	Damaged Phase = "damaged"
)

// Holder is one workload's use of a volume under one name.
type Holder struct {
	HolderID
	Options Options `json:"terms,omitzero"`
	Phase   Phase   `json:"phase"`
	// Since is when an attempt to acquire last began or ended. The grace period counts from it.
	Since   time.Time `json:"since,omitzero"`
	Target  string    `json:"target"`
	Publish Step      `json:"publish,omitzero"`
	// ViewPath is where the manager binds the target itself, if the target gives the holder too much. View is that bind.
	ViewPath string `json:"view,omitempty"`
	View     Step   `json:"shown,omitzero"`
	// ForkPath is where a fork's overlay is mounted, and Fork is that mount. LowerID is the FileID of the target beneath it.
	ForkPath string `json:"fork,omitempty"`
	Fork     Step   `json:"forked,omitzero"`
	LowerID  uint64 `json:"lowerID,omitempty"`
	// Overruled says that the target was found writable, although the options are read-only.
	Overruled bool `json:"overruled,omitempty"`
	// GroupIgnored says why the group of the options was not applied.
	GroupIgnored string `json:"groupIgnored,omitempty"`
	// MayMountLate says that a call for this holder ended with its outcome unknown, so it may yet mount something.
	MayMountLate bool `json:"late,omitempty"`
	// Miscounted says that the plugin may have seen more publishes than unpublishes.
	Miscounted bool         `json:"miscounted,omitempty"`
	Retry      *retry.State `json:"trouble,omitempty"`
}

// Path is what the workload gets.
func (h *Holder) Path() string {
	if h.View.State != None || h.Options.OfView().NeedsView() {
		return h.ViewPath
	}
	return h.OwnPath()
}

// OwnPath is the mount that no other holder has, and names the record: the target or, as forks share theirs, the overlay.
func (h *Holder) OwnPath() string { return cmp.Or(h.ForkPath, h.Target) }
