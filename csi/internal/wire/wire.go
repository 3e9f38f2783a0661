// Package wire is what the adapter and the server must spell alike.
package wire

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/volume"
)

// The keys by which Kubernetes tells a driver whom a publish is for.
const (
	KeyPrefix    = "csi.storage.k8s.io/"
	KeyName      = KeyPrefix + "pod.name"
	KeyNamespace = KeyPrefix + "pod.namespace"
	KeyUID       = KeyPrefix + "pod.uid"
	KeyAccount   = KeyPrefix + "serviceAccount.name"
	KeyEphemeral = KeyPrefix + "ephemeral"
	KeyTokens    = KeyPrefix + "serviceAccount.tokens"
)

// MaxString is CSI's general limit for a string.
const MaxString = 128

// CheckName refuses what CSI does not allow as the name of a volume, snapshot or group.
func CheckName(name string) error {
	banned := func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }
	if name == "" || len(name) > MaxString || !utf8.ValidString(name) || strings.ContainsFunc(name, banned) {
		return fmt.Errorf("%w: the name must be 1 to %d bytes of UTF-8 text without control characters", volume.ErrInvalid, MaxString)
	}
	return nil
}

// ContentSource returns nil for the zero Source.
func ContentSource(source volume.Source) *pb.VolumeContentSource {
	switch {
	case source.Snapshot != "":
		return &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Snapshot{Snapshot: &pb.VolumeContentSource_SnapshotSource{SnapshotId: source.Snapshot}}}
	case source.Volume != "":
		return &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Volume{Volume: &pb.VolumeContentSource_VolumeSource{VolumeId: source.Volume}}}
	}
	return nil
}

// Source is the inverse of ContentSource.
func Source(from *pb.VolumeContentSource) volume.Source {
	return volume.Source{Snapshot: from.GetSnapshot().GetSnapshotId(), Volume: from.GetVolume().GetVolumeId()}
}
