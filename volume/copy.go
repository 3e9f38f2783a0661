package volume

import "context"

// Copier is a plugin whose clones, restores and snapshots are copies that may outlast the call that starts them.
//
// When that call's context ends first, the call gives an error that wraps ErrPending and the copy goes
// on. A repeat under the same name joins it. Copies are known by the Name of their request.
type Copier interface {
	VolumePlugin
	// CopyProgress says how far a copy has got, or false if none of that name is running. It does no I/O.
	CopyProgress(name string) (Progress, bool)
	// CancelCopy stops a copy, and returns once nothing is left of it. It reports
	// false if none of that name was running: one that has ended is left as it is.
	CancelCopy(ctx context.Context, name string) (bool, error)
}

// Progress is how far a copy has got, in bytes.
type Progress struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Advice, if set, tells a person how such a copy could be faster.
	Advice string `json:"advice,omitempty"`
}
