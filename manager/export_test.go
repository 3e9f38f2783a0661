package manager

import "time"

const (
	NoteLife      = noteLife
	FormatVersion = formatVersion
)

// WithHooks returns cfg with its clock and the wrapper of its commits and calls replaced, where they are not nil.
func WithHooks(cfg Config, now func() time.Time, around func(what string, do func() error) error) Config {
	cfg.now, cfg.around = now, around
	return cfg
}

// Records counts the volumes that m keeps a record of, in use or not.
func Records(m *Manager) (n int) {
	m.locked(func() { n = len(m.volumes) })
	return n
}
