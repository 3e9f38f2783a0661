package record

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"path"
)

// VolumesDir has one directory for each volume that is up, named by its key.
const VolumesDir = "volumes"

// Digest hashes parts to 32 characters. Each part is preceded by its length, so no two lists read alike.
func Digest(parts ...string) string {
	var text []byte
	for _, part := range parts {
		text = binary.BigEndian.AppendUint32(text, uint32(len(part)))
		text = append(text, part...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// VolumeKey is a volume's identity. Its lock, its record and its paths all derive from it.
func VolumeKey(plugin, handle string) string { return Digest("volume", plugin, handle) }

// EphemeralKey is VolumeKey for a volume that lives and dies with one holder.
func EphemeralKey(plugin string, id HolderID) string {
	return Digest("ephemeral", plugin, id.Workload, id.Name)
}

// VolumeDir holds a volume's staging directory, and its holders' targets and views.
func VolumeDir(key string) string { return path.Join(VolumesDir, key) }

func stagingPath(key string) string { return path.Join(VolumeDir(key), "staging") }

// TargetPath is where a holder's volume is published. It derives from names alone, so a holder that lost its record finds its mount again.
func TargetPath(key string, id HolderID) string {
	return path.Join(VolumeDir(key), Digest("target", key, id.Workload, id.Name))
}

// ViewPath is where the manager binds a holder's target, if it has to.
func ViewPath(key string, id HolderID) string {
	return path.Join(VolumeDir(key), Digest("view", key, id.Workload, id.Name))
}
