// Package engine knows the holders that stand for the containers of Docker and Podman, and asks the kernel whether one is in use.
//
// Package docker makes those holders. Package node must spare them when it prunes, also while no agent runs.
package engine

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/volkit/volkit/internal/bytelock"
)

const (
	// DefaultSocket is where Docker finds the plugin "volkit".
	DefaultSocket = "/run/docker/plugins/volkit.sock"
	// SocketLink is under a root, and leads to the socket that its agent last served the engines on.
	SocketLink = "docker.sock"

	lockFile = "docker.lock"
)

var workloadPattern = regexp.MustCompile(`^docker-[0-9a-f]{8}-[0-9a-f]{16}$`)

// Workload is that of all the containers which use a volume in one boot.
func Workload(bootID, volume string) string {
	return fmt.Sprintf("docker-%.4x-%.8x", sha256.Sum256([]byte(bootID)), sha256.Sum256([]byte(volume)))
}

// IsWorkload reports whether a name is one of Workload's, from any boot.
func IsWorkload(name string) bool { return workloadPattern.MatchString(name) }

// Claim marks a root's holders as looked after, until Unlock. It gives bytelock.ErrLocked if they are already.
func Claim(root string) (*bytelock.Lock, error) {
	return bytelock.Try(filepath.Join(root, lockFile), "", bytelock.Exclusive)
}

// IsClaimed reports whether some process looks after a root's holders. Doubt counts as yes.
func IsClaimed(root string) bool {
	lock, err := Claim(root)
	if err == nil {
		lock.Unlock()
	}
	return err != nil
}
