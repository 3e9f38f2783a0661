//go:build outside

package outside

import (
	"debug/buildinfo"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pinnedLibrary returns the version of the library that kube's go.mod names, and its commit or tag.
func pinnedLibrary(t *testing.T) (version, revision string) {
	text := run(t, ".", "git", "show", "HEAD:kube/go.mod")
	found := regexp.MustCompile(regexp.QuoteMeta(module) + ` (v\S+)`).FindStringSubmatch(text)
	require.NotNil(t, found, "kube/go.mod does not require the library")
	version = found[1]
	pseudo := regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`).FindStringSubmatch(version)
	if pseudo != nil {
		return version, pseudo[1]
	}
	return version, version
}

func TestKubeFromAnEmptyModule(t *testing.T) {
	version, revision := pinnedLibrary(t)
	out, err := exec.CommandContext(t.Context(), "git", "merge-base", "--is-ancestor", revision, "HEAD").CombinedOutput()
	require.NoError(t, err, "kube/go.mod names the library at %s, which is not in the history of HEAD. "+
		"In a shallow clone run `git fetch --unshallow --tags`; otherwise run `make pin` and commit.\n%s", version, out)
	repo := publish(t)
	// The pinned version needs the history and the library's tags. Without its own tags, kube's latest is still HEAD.
	run(t, repo, "git", "fetch", "--quiet", "--no-tags", run(t, ".", "git", "rev-parse", "--show-toplevel"), "HEAD:refs/heads/published-history", "refs/tags/v*:refs/tags/v*")

	dir := t.TempDir()
	t.Setenv("GOBIN", dir)
	out, err = exec.CommandContext(t.Context(), "go", "install", module+"/kube/cmd/volkit-kube@latest").CombinedOutput()
	require.NoError(t, err, "if kube builds in the checkout, it needs a newer library than %s: run `make pin` and commit\n%s", version, out)
	command := filepath.Join(dir, "volkit-kube")
	assert.Contains(t, run(t, dir, command, "--help"), "sidecar")
	assert.Equal(t, version, linkedLibrary(t, command))

	t.Log("if the next program does not build, and kube builds in the checkout, run `make pin` and commit")
	program := build(t, module+"/kube", strings.ReplaceAll(kubeProgram, "MODULE", module))
	assert.Equal(t, "disk.example.com vol-1", run(t, dir, program))
	assert.Equal(t, version, linkedLibrary(t, program))
}

const kubeProgram = `package main

import (
	"fmt"

	"MODULE/kube"
	corev1 "k8s.io/api/core/v1"
)

func main() {
	var pv corev1.PersistentVolume
	pv.Name = "data"
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: "vol-1"}
	spec, err := kube.VolumeSpec(&pv)
	if err != nil {
		panic(err)
	}
	fmt.Println(spec.Driver, spec.Handle)
}
`

// linkedLibrary returns the version of the library in a binary.
func linkedLibrary(t *testing.T, binary string) string {
	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	for _, dep := range info.Deps {
		if dep.Path == module {
			return dep.Version
		}
	}
	return ""
}
