package manager

import "time"

// NoteLife is how long a late mount is looked for.
const NoteLife = noteLife

// WithHooks returns cfg with its clock and the wrapper of its commits replaced, where they are not nil.
func WithHooks(cfg Config, now func() time.Time, aroundCommit func(commit func() error) error) Config {
	cfg.now, cfg.aroundCommit = now, aroundCommit
	return cfg
}
