package volumetest_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestMain(m *testing.M) {
	_ = mounttest.Isolate() // Kernel reports the reason to the tests that care.
	goleak.VerifyTestMain(m)
}

func TestLifecycle(t *testing.T) {
	t.Parallel()
	machine, fake := mounttest.New(t), volumetest.NewFake(t, volumetest.FakeConfig{Attach: true, Stage: true})
	m, err := manager.Open(manager.Config{Root: machine.Dir(), Mounter: machine, Plugins: []volume.VolumePlugin{fake.Plugin()}})
	require.NoError(t, err)
	defer func() { require.NoError(t, m.Close()) }()
	mnt, err := m.Acquire(t.Context(), manager.Request{Workload: "web-1", Name: "data", Spec: fake.Spec("disk-1")})
	require.NoError(t, err)
	require.NoError(t, machine.WriteFile(mnt.Path+"/hello", []byte("world")))
	require.NoError(t, m.Release(t.Context(), "web-1", "data"))
	require.FileExists(t, fake.DataDir("disk-1")+"/hello")
	require.Equal(t, 1, fake.Count("Detach"))
}

func TestLifecyclesRunSideBySide(t *testing.T) {
	for range 8 {
		t.Run("", TestLifecycle)
	}
}

func TestLibraryDoesNotLinkTheKit(t *testing.T) {
	const module = "github.com/volkit/volkit/"
	if _, err := exec.LookPath("go"); err != nil {
		mounttest.Skip(t, "the go command is not on PATH")
	}
	kit := map[string]bool{"testing": true, module + "mount/mounttest": true, module + "volume/volumetest": true, module + "csi/csitest": true}
	out, err := exec.CommandContext(t.Context(), "go", "list", "-e", "-f", `{{.Name}} {{.ImportPath}} {{join .Deps " "}}`, "../../...").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "manager "+module+"manager ")
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		name, path := fields[0], fields[1]
		// A library package that imports an internal one has its dependencies too.
		if name == "main" || kit[path] || strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"examples/") {
			continue
		}
		for _, dep := range fields[2:] {
			require.False(t, kit[dep], "%s depends on %s", path, dep)
		}
	}
}
