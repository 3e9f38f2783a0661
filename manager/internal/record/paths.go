package record

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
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

// LowerPath is the target that all the forks of a volume share.
func LowerPath(key string) string { return path.Join(VolumeDir(key), Digest("lower", key)) }

// ForkPath is where a fork's overlay is mounted. Like a target, it derives from names alone.
func ForkPath(key string, id HolderID) string {
	return path.Join(VolumeDir(key), Digest("fork", key, id.Workload, id.Name))
}

const layersSuffix = ".layers"

// LayersPath is the directory with the writes of the fork at forkPath.
func LayersPath(forkPath string) string { return forkPath + layersSuffix }

// ForkOfLayers undoes LayersPath, and reports whether the entry is one.
func ForkOfLayers(entry string) (forkPath string, ok bool) {
	return strings.CutSuffix(entry, layersSuffix)
}

// IsLayersPath reports whether an entry of a volume's directory is a LayersPath.
func IsLayersPath(entry string) bool { return strings.HasSuffix(entry, layersSuffix) }

// ViewPath is where the manager binds a holder's target, if it has to. The kernel does not tell which ID map a mount has,
// so that is part of the name: a holder that lost its record cannot take over a view with another.
func ViewPath(key string, id HolderID, access Access) string {
	parts := []string{"view", key, id.Workload, id.Name}
	if !access.IDMap.IsZero() {
		parts = append(parts, access.IDMap.String())
	}
	dir := VolumeDir(key)
	if access.HasUser {
		dir = UserDir(access.User.UID)
	}
	return path.Join(dir, Digest(parts...))
}

// UsersDir has one directory for each user that a holder names.
const UsersDir = "users"

// UserDir holds the views that one user can reach.
func UserDir(uid int64) string { return path.Join(UsersDir, strconv.FormatInt(uid, 10)) }

// UserNote is an empty file in the volume's directory, which stands for h's view in a user's. It is "" if h has no user.
func (h *Holder) UserNote() string {
	if !h.Options.HasUser {
		return ""
	}
	return path.Join(path.Dir(h.Target), fmt.Sprintf("user-%d-%s", h.Options.User.UID, path.Base(h.ViewPath)))
}

var userNoteName = regexp.MustCompile(`^user-(\d{1,10})-([0-9a-f]{32})$`)

// ParseUserNote returns the view that a path stands for, and its user, if the path is a UserNote.
func ParseUserNote(note string) (view string, uid int64, ok bool) {
	match := userNoteName.FindStringSubmatch(path.Base(note))
	if match == nil {
		return "", 0, false
	}
	uid, _ = strconv.ParseInt(match[1], 10, 64) // ten digits fit
	return path.Join(UserDir(uid), match[2]), uid, true
}
