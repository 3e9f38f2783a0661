//go:build outside

package outside

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/volkit/volkit"

// run returns what a command prints on stdout.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%q\n%s%s", argv, out, &stderr)
	return strings.TrimSpace(string(out))
}

// publish makes HEAD the module's latest version for every go command that the test runs. It returns the repository that they read.
func publish(t *testing.T) string {
	// go test's cache sees no child process, but does see this, and so notices a new commit.
	for _, name := range []string{"HEAD", "logs/HEAD", "index"} {
		_, _ = os.Stat(run(t, ".", "git", "rev-parse", "--git-path", name))
	}
	tmp := t.TempDir()
	repo, config := filepath.Join(tmp, "volkit.git"), filepath.Join(tmp, "gitconfig")
	run(t, "../..", "git", "clone", "--quiet", "--bare", "--no-tags", ".", repo)
	t.Setenv("GIT_CONFIG_GLOBAL", config)
	t.Setenv("GIT_ALLOW_PROTOCOL", "file")
	run(t, tmp, "git", "config", "--global", "url.file://"+repo+".insteadOf", "https://"+module)
	// A commit without parents serves also where the checkout is shallow or detached.
	commit := run(t, repo, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit-tree", "-m", "HEAD", "HEAD^{tree}")
	run(t, repo, "git", "update-ref", "refs/heads/published", commit)
	run(t, repo, "git", "symbolic-ref", "HEAD", "refs/heads/published")

	// A module cache of its own is never stale and leaves the user's alone. It fills from the user's
	// downloads, and with -trimpath and the same compiler flags the build cache still serves, although the paths are new.
	downloads := filepath.Join(run(t, tmp, "go", "env", "GOMODCACHE"), "cache", "download")
	t.Setenv("GOPROXY", "file://"+downloads+","+run(t, tmp, "go", "env", "GOPROXY"))
	t.Setenv("GOMODCACHE", filepath.Join(tmp, "mod"))
	t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -modcacherw -trimpath -buildvcs=false")
	t.Setenv("GOPRIVATE", module)
	t.Setenv("GOWORK", "off")
	t.Setenv("CGO_ENABLED", "0")
	return repo
}

// build builds a program in an empty module that gets one of ours, and returns the binary.
func build(t *testing.T, ours, source string) string {
	dir := t.TempDir()
	run(t, dir, "go", "mod", "init", "example.com/program")
	run(t, dir, "go", "get", ours+"@latest")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600))
	run(t, dir, "go", "get", ".")
	run(t, dir, "go", "build", "-o", "program")
	return filepath.Join(dir, "program")
}

// importing returns a program that imports some of the module's packages.
func importing(packages ...string) string {
	source := "package main\n"
	for _, p := range packages {
		source += fmt.Sprintf("import _ %q\n", module+"/"+p)
	}
	return source + "func main() {}\n"
}

// links returns those of the words that occur in the path of a module that is linked into a binary.
func links(t *testing.T, binary string) (found []string) {
	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	paths := info.Main.Path
	for _, dep := range info.Deps {
		paths += " " + dep.Path
	}
	for _, word := range []string{"volkit", "grpc", "cobra", "yaml", "prometheus"} {
		if strings.Contains(paths, word) {
			found = append(found, word)
		}
	}
	return found
}

func TestFromAnEmptyModule(t *testing.T) {
	publish(t)

	t.Run("the embedding example runs", func(t *testing.T) {
		program := build(t, module, run(t, ".", "git", "show", "HEAD:examples/embed/main.go"))
		root := t.TempDir()
		path := run(t, root, program, root)
		assert.Contains(t, path, root+"/")
		assert.NoDirExists(t, path)
	})
	t.Run("volume and registry link no gRPC", func(t *testing.T) {
		assert.Equal(t, []string{"volkit"}, links(t, build(t, module, importing("volume", "registry"))))
	})
	t.Run("manager and csi add only gRPC", func(t *testing.T) {
		assert.Equal(t, []string{"volkit", "grpc"}, links(t, build(t, module, importing("volume", "registry", "manager", "csi"))))
	})
	t.Run("the command installs", func(t *testing.T) {
		dir := t.TempDir()
		t.Setenv("GOBIN", dir)
		run(t, dir, "go", "install", module+"/cmd/volkit@latest")
		volkit := filepath.Join(dir, "volkit")
		info, err := buildinfo.ReadFile(volkit)
		require.NoError(t, err)
		assert.Contains(t, run(t, dir, volkit, "version"), info.Main.Version)
		assert.JSONEq(t, `{"volumes": []}`, run(t, dir, volkit, "--root", filepath.Join(dir, "root"), "status", "-o", "json"))
		assert.Equal(t, []string{"volkit", "grpc", "cobra", "yaml", "prometheus"}, links(t, volkit), "each word can be found")
	})
}
