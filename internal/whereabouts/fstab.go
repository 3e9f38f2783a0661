package whereabouts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

const fstab = "/etc/fstab"

var fstabEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)

// checkFstab refuses a path that is to be on a filesystem which the boot has yet to mount.
func checkFstab(at mount.Location) error {
	table, _ := os.ReadFile(fstab) // many machines have none
	if point := awaited(string(table), at); point != "" {
		return verdict.Postponef(volume.ErrNotFound, "%q belongs on the filesystem that %s has for %q, which is not mounted: mount it, or mark it noauto there", at.Path, fstab, point)
	}
	return nil
}

// awaited returns a mount point of the table that lies between a path and the mount that it is on, if there is one.
func awaited(table string, at mount.Location) string {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 3 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if len(fields) > 3 && slices.Contains(strings.Split(fields[3], ","), "noauto") {
			continue
		}
		point := filepath.ToSlash(filepath.Clean(fstabEscapes.Replace(fields[1])))
		if beneath(point, at.MountPoint) && (point == at.Path || beneath(at.Path, point)) {
			return point
		}
	}
	return ""
}
