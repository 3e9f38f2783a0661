//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

func TestMain(m *testing.M) {
	if os.Getenv("VM_CHILD") != "" {
		main()
		return
	}
	mounttest.Main(m)
}

func TestGuestsGetTheirOwnCopies(t *testing.T) {
	root := filepath.Join(mounttest.KernelWithDisks(t).Dir(), "root")
	files := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(files, "motd"), []byte("from the template\n"), 0o600))
	vm := func(guest, script string) string {
		cmd := exec.Command(os.Args[0], root, files, guest, "sh", "-c", script)
		cmd.Env = append(os.Environ(), "VM_CHILD=1")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Empty(t, mounttest.Loops(root))
		return string(out)
	}

	// An ext4 leaves its first kibibyte to a boot loader.
	require.Equal(t, "65534\nfrom the template\n", vm("one", `id -u; printf loader >&3; head -c 64M <&3 | grep -ao "from the template" | uniq`))
	require.Equal(t, "loader", vm("one", `head -c6 <&3`))
	require.Equal(t, "\x00\x00\x00\x00\x00\x00", vm("two", `head -c6 <&3`))
}
