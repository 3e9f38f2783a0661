package mount

import (
	"fmt"
	"math"

	"github.com/volkit/volkit/mount/internal/check"
)

// Flags is a set of restrictions on one mount. Other mounts of the same filesystem are not affected.
type Flags uint8

// The flags, named after their mount options.
const (
	// NoSuid ignores the setuid and setgid bits, and file capabilities.
	NoSuid Flags = 1 << iota
	// NoDev refuses to open device nodes.
	NoDev
	// NoExec refuses to run programs.
	NoExec
)

// Has reports whether f includes all of want.
func (f Flags) Has(want Flags) bool { return f&want == want }

// IDMap is a range of user and group ids, as a line of a user namespace's uid_map gives it. The zero value is none.
//
// A mount with this map shows a file that is stored with the id Inside+n as belonging to Host+n, which a process in
// that namespace knows as Inside+n again. A file whose id is outside the range shows as nobody's.
type IDMap struct {
	Inside uint32 `json:"inside"`
	Host   uint32 `json:"host"`
	Count  uint32 `json:"count"`
}

// IsZero reports whether m maps nothing.
func (m IDMap) IsZero() bool { return m == IDMap{} }

// String returns "inside:host:count".
func (m IDMap) String() string { return fmt.Sprintf("%d:%d:%d", m.Inside, m.Host, m.Count) }

// Validate gives fs.ErrInvalid for a range that the kernel would refuse. The zero value is valid.
func (m IDMap) Validate() error {
	if m.IsZero() {
		return nil
	}
	end := uint64(max(m.Inside, m.Host)) + uint64(m.Count)
	if m.Count == 0 || end > math.MaxUint32 {
		return check.Invalid(fmt.Sprintf("the ID map %v must cover at least one id, and none above %d", m, uint32(math.MaxUint32-1)))
	}
	return nil
}

// Stored returns the id on disk that the host sees as id, and whether there is one. The zero IDMap changes no id.
func (m IDMap) Stored(id int64) (int64, bool) {
	if m.IsZero() {
		return id, true
	}
	offset := id - int64(m.Host)
	return int64(m.Inside) + offset, offset >= 0 && offset < int64(m.Count)
}

// Owner is a file's user and group, as they are stored. As for chown(2), -1 leaves one as it is.
type Owner struct {
	UID int64
	GID int64
}

// ShownBy reports whether a mount has the flags that req asks for, and an ID map if it asks for one.
// A Mounter that does not know those fields binds without them, so check what Inspect says afterwards.
func (req BindRequest) ShownBy(target Info) bool {
	return target.Flags.Has(req.Flags) && (target.IDMapped || req.IDMap.IsZero())
}
