package capability

import (
	"fmt"
	"strings"
)

// AccessMode says who may use a volume at the same time, in Kubernetes' terms.
type AccessMode uint8

// The access modes. The zero value is ReadWriteOnce.
const (
	// ReadWriteOnce admits one node, and any number of workloads on it.
	ReadWriteOnce AccessMode = iota
	// ReadWriteOncePod admits one workload.
	ReadWriteOncePod
	// ReadOnlyMany admits any number of nodes, none of which may write.
	ReadOnlyMany
	// ReadWriteMany admits any number of nodes.
	ReadWriteMany
)

var accessModeNames = [...]struct{ long, short string }{
	ReadWriteOnce:    {"ReadWriteOnce", "RWO"},
	ReadWriteOncePod: {"ReadWriteOncePod", "RWOP"},
	ReadOnlyMany:     {"ReadOnlyMany", "ROX"},
	ReadWriteMany:    {"ReadWriteMany", "RWX"},
}

// String returns the mode's name in Kubernetes.
func (m AccessMode) String() string {
	if int(m) >= len(accessModeNames) {
		return fmt.Sprintf("AccessMode(%d)", m)
	}
	return accessModeNames[m].long
}

// MarshalText writes the mode's name in Kubernetes.
func (m AccessMode) MarshalText() ([]byte, error) {
	if int(m) >= len(accessModeNames) {
		return nil, fmt.Errorf("%v is not an access mode", m)
	}
	return []byte(m.String()), nil
}

// UnmarshalText reads a mode's name or kubectl's short form of it, in any letter case.
func (m *AccessMode) UnmarshalText(text []byte) error {
	for mode := ReadWriteOnce; mode <= ReadWriteMany; mode++ {
		name := accessModeNames[mode]
		if strings.EqualFold(string(text), name.long) || strings.EqualFold(string(text), name.short) {
			*m = mode
			return nil
		}
	}
	return fmt.Errorf("%q is not an access mode: use ReadWriteOnce, ReadWriteOncePod, ReadOnlyMany or ReadWriteMany", text)
}
