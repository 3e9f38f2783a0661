//go:build lab && linux

package lab

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

//go:embed recipe
var recipes embed.FS

func recipe(t testing.TB, name string) string {
	data, err := recipes.ReadFile("recipe/" + name)
	require.NoError(t, err)
	return string(data)
}

// cached returns the directory that build fills, and calls build only if no process has done so for this key.
func cached(t testing.TB, name, key string, build func(dir string)) string {
	t.Helper()
	base, err := os.UserCacheDir()
	require.NoError(t, err)
	sum := sha256.Sum256([]byte(key))
	dir := filepath.Join(base, "volkit-lab", fmt.Sprintf("%s-%x", name, sum[:6]))
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o755))

	defer lock(t, dir)()
	if _, err := os.Stat(dir); err == nil {
		return dir
	}

	t.Logf("building %s", dir)
	partial := dir + ".partial"
	require.NoError(t, os.RemoveAll(partial))
	require.NoError(t, os.Mkdir(partial, 0o755))
	build(partial)
	require.NoError(t, os.Rename(partial, dir))
	return dir
}

// lock waits until no other test or process works on path.
func lock(t testing.TB, path string) (unlock func()) {
	file, err := os.Create(path + ".lock")
	require.NoError(t, err)
	require.NoError(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
	return func() { require.NoError(t, file.Close()) }
}

// host runs a command on the host, in dir, and returns its standard output.
func host(t testing.TB, dir string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", argv[0], out, &stderr)
	return string(out)
}

// mirror is where the host gets Debian's packages.
func mirror(t testing.TB) string {
	uris := strings.Fields(host(t, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	require.NotEmpty(t, uris, "apt knows no Debian mirror: run apt-get update")
	return uris[0]
}

// follow returns the directory that a recipe's script fills. The script has a mount namespace of its own,
// so that a build which is killed leaves nothing mounted in the cache.
func follow(t testing.TB, name, script, suite string) string {
	text := recipe(t, script)
	return cached(t, name, text, func(dir string) {
		host(t, dir, "env", "MIRROR="+mirror(t), "SUITE="+suite, "unshare", "--mount", "bash", "-c", text)
	})
}

func rootImage(t testing.TB) string {
	return filepath.Join(follow(t, "root", "root.sh", ""), "root.img")
}

func kernelDir(t testing.TB, kernel Kernel) string {
	return follow(t, "kernel-"+string(kernel), "kernel.sh", string(kernel))
}

// initramfs packs the kernel's tree together with the files that start a guest.
func initramfs(t testing.TB, kernelDir string) string {
	files := []string{"init", "quick-init", "lab-guest.service"}
	key := kernelDir
	for _, name := range files {
		key += recipe(t, name)
	}
	dir := cached(t, "initramfs", key, func(dir string) {
		host(t, dir, "cp", "-r", filepath.Join(kernelDir, "initramfs"), "tree")
		for _, name := range files {
			require.NoError(t, os.WriteFile(filepath.Join(dir, "tree", name), []byte(recipe(t, name)), 0o755))
		}
		host(t, dir, "sh", "-ec", "(cd tree && find . | cpio -o -H newc) >initramfs.cpio; rm -r tree")
	})
	return filepath.Join(dir, "initramfs.cpio")
}
