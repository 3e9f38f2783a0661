package store

// FileName gives the name of a record's copy.
var FileName = fileName

// HoldCopies keeps any copy from being written until release is called.
func (s *Store) HoldCopies() (release func()) {
	s.copier.flushing.Lock()
	return s.copier.flushing.Unlock
}
