// Package nfstest stands in for the system's NFS mount helper, so that tests need no NFS client and no server.
package nfstest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

// mount(8) does not look for helpers on PATH, so it is wrapped by one that does.
const mountScript = `#!/bin/sh
dir=${0%/*}
[ "$1 $2" = "-t nfs" ] || exec "$dir/real/mount" "$@"
[ -x "$dir/mount.nfs" ] || { echo "mount: unknown filesystem type 'nfs'." >&2; exit 32; }
exec "$dir/mount.nfs" "$@"
`

const helperScript = `#!/bin/sh
set -e
dir=${0%/*}
line=$(printf '%s\037' "$@")
printf '%s\036' "$line" >>"$dir/calls"
shift 2
mode=rw
if [ "$1" = -o ]; then
	case ",$2," in *,ro,*) mode=ro ;; esac
	shift 2
fi
[ $# = 2 ] || { echo "mount.nfs: bad usage" >&2; exit 1; }
data=$dir/exports/$(printf %s "$1" | sha256sum | cut -c-32)
mkdir -p "$data"
exec "$dir/real/mount" --bind -o "$mode" "$data" "$2"
`

// Helper is an installed stand-in.
type Helper struct {
	t   testing.TB
	dir string
}

// Install puts the stand-in first on PATH until the test ends, so the test cannot be parallel.
// An NFS mount by the kernel's Mounter then binds a directory, the same one each time for the
// same export, and contacts no server. Other mounts are made as usual.
func Install(t testing.TB) *Helper {
	t.Helper()
	system, err := exec.LookPath("mount")
	if err != nil || runtime.GOOS != "linux" {
		mounttest.Skip(t, "the NFS stand-in needs Linux and mount(8)")
	}
	h := &Helper{t, t.TempDir()}
	require.NoError(t, os.Mkdir(h.at("real"), 0o750))
	require.NoError(t, os.Symlink(system, h.at("real/mount")))
	for name, text := range map[string]string{"mount": mountScript, "mount.nfs": helperScript, "calls": ""} {
		require.NoError(t, os.WriteFile(h.at(name), []byte(text), 0o700))
	}
	t.Setenv("PATH", h.dir+":"+os.Getenv("PATH"))
	return h
}

// Calls returns the arguments that mount(8) was given for each NFS mount so far.
func (h *Helper) Calls() (calls [][]string) {
	data, err := os.ReadFile(h.at("calls"))
	require.NoError(h.t, err)
	for line := range strings.SplitSeq(string(data), "\x1f\x1e") {
		if line != "" {
			calls = append(calls, strings.Split(line, "\x1f"))
		}
	}
	return calls
}

// Remove makes NFS mounts fail as they do on a machine without the helper.
func (h *Helper) Remove() { require.NoError(h.t, os.Remove(h.at("mount.nfs"))) }

func (h *Helper) at(name string) string { return filepath.Join(h.dir, name) }
