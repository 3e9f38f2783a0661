package manager

import (
	"path"
	"time"

	"github.com/volkit/volkit/volume"
)

// progress is how far a step has got.
type progress string

const (
	stepNone    progress = ""        // nothing was done, or it has been undone
	stepDoubt   progress = "doubt"   // something may have been done
	stepDone    progress = "done"    // the plugin and the kernel agreed
	stepSkipped progress = "skipped" // the plugin has no such step
)

// step is an attach, a stage or a publish. All but State is what the kernel showed when it was last done.
type step struct {
	State   progress `json:"state,omitempty"`
	Boot    string   `json:"boot,omitempty"`
	Mounted bool     `json:"mounted,omitempty"`
	MountID uint64   `json:"mountID,omitempty"`
	FileID  uint64   `json:"fileID,omitempty"`
}

// owed reports whether the step's inverse has to be sent.
func (s step) owed() bool { return s.State == stepDoubt || s.State == stepDone }

// settled reports whether the record gives no reason to take the step again.
func (s step) settled(boot string) bool {
	return s.State == stepSkipped || s.State == stepDone && s.Boot == boot
}

// use is how a volume is used by all its holders. It never changes once made.
type use struct {
	Plugin string        `json:"plugin"`
	Spec   *volume.Spec  `json:"spec"`
	Traits volume.Traits `json:"traits,omitzero"`
}

// trouble is why the last attempt on a holder or a volume failed.
type trouble struct {
	Error string `json:"error"`
	// Cause is the error that started a teardown, which later ones must not hide.
	Cause string `json:"cause,omitempty"`
	Hung  bool   `json:"hung,omitempty"`
	// Intact says that only a refresh failed.
	Intact   bool `json:"intact,omitempty"`
	Failures int  `json:"failures,omitempty"`
	Stuck    bool `json:"stuck,omitempty"`

	retryAt time.Time
}

// former is the target of a holder that has left, kept while the plugin may still have it in mind.
type former struct {
	Holder
	Target string `json:"target"`
	// Until is when to stop looking for a mount that arrives late.
	Until time.Time `json:"until,omitzero"`
	// Miscounted says that the plugin may have seen more publishes than unpublishes.
	Miscounted bool `json:"miscounted,omitempty"`
}

// volumeRecord is stored under the volume's key. Paths are relative to the root.
type volumeRecord struct {
	Use     *use   `json:"use"`
	Staging string `json:"staging"`
	Attach  step   `json:"attach,omitzero"`
	// Attachment is what our own attach returned. Given was passed in, and takes its place.
	Attachment volume.Attachment  `json:"attachment,omitzero"`
	Given      *volume.Attachment `json:"given,omitempty"`
	// NotFound counts the spaced tries to detach that got NOT_FOUND, and NotFoundAt is when the last was.
	NotFound   int       `json:"notFound,omitempty"`
	NotFoundAt time.Time `json:"notFoundAt,omitzero"`
	Stage      step      `json:"stage,omitzero"`
	// Bare is the FileID of the staging directory with nothing mounted on it.
	Bare   uint64   `json:"bare,omitempty"`
	Former []former `json:"former,omitempty"`
	// Busy is the boot in which a mount was forced from a process that still used it.
	Busy string `json:"busy,omitempty"`
	Size *size  `json:"size,omitempty"`
	// Down says that nothing is held or owed. Only Former and Size keep such a record alive.
	Down bool `json:"down,omitempty"`
	// Damaged says that this record, or a holder's, could not be read.
	Damaged bool     `json:"damaged,omitempty"`
	Trouble *trouble `json:"trouble,omitempty"`
}

// access is the terms that a holder cannot change.
type access struct {
	ReadOnly     bool   `json:"readOnly,omitempty"`
	SubPath      string `json:"subPath,omitempty"`
	HasGroup     bool   `json:"hasGroup,omitempty"`
	Group        int64  `json:"group,omitempty"`
	SELinuxLabel string `json:"seLinuxLabel,omitempty"`
}

// terms are the parts of a request that belong to one holder.
type terms struct {
	access
	Secret       volume.SecretRef    `json:"secret,omitzero"`
	WorkloadInfo volume.WorkloadInfo `json:"workloadInfo,omitzero"`
}

// holderRecord is stored under the volume's key followed by the holder's.
type holderRecord struct {
	Holder
	Terms terms `json:"terms,omitzero"`
	// Phase is what is wanted: StateAcquiring, StateReady or StateReleasing.
	Phase State `json:"phase"`
	// Since is when an attempt to acquire last began or ended.
	Since   time.Time `json:"since,omitzero"`
	Target  string    `json:"target"`
	Publish step      `json:"publish,omitzero"`
	// View is where the manager binds the target itself, when the target as it stands gives the holder too much.
	View  string `json:"view,omitempty"`
	Shown step   `json:"shown,omitzero"`
	// Overruled says that the target was found writable, although the terms are read-only.
	Overruled bool `json:"overruled,omitempty"`
	// GroupIgnored says why the group of the terms was not applied.
	GroupIgnored string `json:"groupIgnored,omitempty"`
	// Late says that a call for this holder ended with its outcome unknown, so it may yet mount something.
	Late       bool     `json:"late,omitempty"`
	Miscounted bool     `json:"miscounted,omitempty"`
	Trouble    *trouble `json:"trouble,omitempty"`
}

// vol is a volume in memory. Every field is written under Manager.mu. The
// steps are written only in the volume's turn, so a job reads them freely.
type vol struct {
	volumeRecord
	key     string
	serial  uint64 // places its records in the file
	holders map[string]*holder
	// spent lists the releasing holders that are unpublished. The last ones stay until the
	// volume is down, so that there is a name under which to repeat or force their release.
	spent []*holder

	dirty   bool
	changed []*holder
	ticket  uint64 // of the last write

	asset *asset // if this only stands for one in its turn
	pins  int
	gate  *gate // exists while pinned
}

// holder is a holder in memory, under the same rules as vol.
type holder struct {
	holderRecord
	v *vol

	gone     bool
	dirty    bool
	ticket   uint64 // of its last write
	waiting  int    // Acquire calls in progress
	touched  uint64 // Manager.tick at the last Acquire
	started  bool   // a job has worked on it
	kept     bool   // an earlier attempt's work is waiting to be resumed
	adopting bool   // its target was found in place, and has not been confirmed yet
	inUse    bool   // a workload may have the path
}

func (v *vol) dir() string { return path.Dir(v.Staging) }

// idle reports whether nothing stands in the way of unstaging.
func (v *vol) idle() bool { return len(v.holders) == len(v.spent) }

// paths returns the paths in the volume's directory that belong to it or a holder, and those that did.
func (v *vol) paths() (known map[string]bool, former map[string]Holder) {
	known, former = map[string]bool{v.Staging: true}, map[string]Holder{}
	for _, h := range v.holders {
		known[h.Target], known[h.View] = true, true
	}
	for _, f := range v.Former {
		former[f.Target] = f.Holder
	}
	return known, former
}

func (h *holder) key() string { return path.Base(h.Target) }

// path is what the workload gets.
func (h *holder) path() string {
	if h.Shown.State != stepNone || h.Terms.SubPath != "" {
		return h.View
	}
	return h.Target
}
