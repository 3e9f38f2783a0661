package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/csi/csitest"
)

func TestWrongUsage(t *testing.T) {
	r := plainRig(t)
	for line, want := range map[string]string{
		"statsu":                        "Did you mean this?\n  status",
		"help statsu":                   `"statsu"`,
		"completion":                    "bash",
		"completion bsah":               "bash",
		"snapshot crate a b":            `"snapshot create"`,
		"status --nope":                 "--nope",
		"status extra":                  "too many",
		"status -o yaml":                `"yaml"`,
		"status --timeout -1s":          "negative",
		"status --timeout 5":            "unit",
		"status --root ''":              "--root is empty",
		"status -f ''":                  "--filename is empty",
		"status --csi tcp://x":          "UNIX socket",
		"status --csi-controller /x":    "matches no --csi",
		"acquire web":                   "too few",
		"acquire web data --sub-path=":  "--sub-path is empty",
		"release web ''":                "empty",
		"prune":                         "--all",
		"prune --all --keep a":          "either",
		"prune --keep ,":                "--all",
		"create a":                      "--size",
		"create a --size 1GB":           "1Gi",
		"create a --access-mode rw":     "ReadWriteOnce",
		"expand a":                      "size",
		"agent --interval -1s":          "--interval",
		"driver image":                  "endpoint",
		"driver imge --endpoint x.sock": `did you mean "image"`,

		"create a --size 1Gi --from-snapshot ''":     "--from-snapshot is empty",
		"create a --from-snapshot s --from-volume v": "either",
	} {
		args := strings.Fields(line)
		for i := range args {
			args[i] = strings.Trim(args[i], "'")
		}
		res := r.run(args...)
		assert.Equal(t, 2, res.status, line)
		assert.Empty(t, res.stdout, line)
		assert.Contains(t, res.stderr, want, line)
		assert.Contains(t, res.stderr, "--help' for usage", line)
		assert.NotContains(t, res.stderr, " \n", line)
	}
	assert.NoDirExists(t, r.root)
}

func TestHelpAndVersion(t *testing.T) {
	r := plainRig(t)
	for _, name := range []string{
		"acquire", "release", "status", "reconcile", "prune", "doctor", "classes", "can", "verify",
		"create", "expand", "snapshot create", "snapshot delete", "delete", "agent", "driver",
		"modify", "capacity", "health", "snapshot create-group", "snapshot wait",
		"ls", "inspect", "label", "rename", "adopt", "dismiss", "rollback", "snapshot ls",
	} {
		assert.Contains(t, r.ok(strings.Fields("help "+name)...), "Examples:\n  volkit "+name)
	}
	assert.Equal(t, r.ok("help", "status"), r.ok("--help", "status"))
	version := decode[map[string]string](t, r.ok("version", "-o", "json"))["version"]
	require.NotEmpty(t, version)
	assert.Equal(t, "volkit "+version, r.ok("version"))
	assert.Equal(t, r.ok("version"), r.ok("--version"))
	assert.Equal(t, r.ok("version", "-o", "json"), r.ok("--version", "-o", "json"))
}

func TestRootFlagBeatsTheEnvironment(t *testing.T) {
	r := plainRig(t)
	r.ok("reconcile", "--root", "other")
	assert.FileExists(t, filepath.Join(r.dir, "other", "state.db"))
	assert.NoDirExists(t, r.root)
}

func TestOutputThatCannotBeWrittenFails(t *testing.T) {
	r := plainRig(t)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer func() { _ = full.Close() }()
	p := r.command("classes")
	p.Stdout = full
	res := p.start().wait()
	assert.Equal(t, 1, res.status)
	assert.Contains(t, res.stderr, "no space left")
}

func TestFixedJSONShapes(t *testing.T) {
	r := kernelRig(t)
	_, flags := r.driver()
	path := r.ok(append(flags, "acquire", "db", "pv-1", "--as", "data")...)
	assert.True(t, r.mounted(path))

	// Maps, as a struct would take keys in any case.
	type object = map[string]any
	volume := decode[map[string][]object](t, r.ok("status", "-o", "json"))["volumes"][0]
	assert.Subset(t, volume, object{"driver": "csitest.volkit.dev", "handle": "disk-1", "state": "ready"})
	assert.Subset(t, volume["holders"].([]any)[0], object{"workload": "db", "name": "data", "path": path})

	class := decode[[]object](t, r.ok("classes", "-f", "m.yaml", "-o", "json"))[1]
	assert.Subset(t, class, object{"name": "fixed", "provisioner": "csitest.volkit.dev"})
	features := class["features"].(object)
	for name := range strings.FieldsSeq(`create attach stage list clone stats health expand expand-online modify snapshot
		snapshot-list group-snapshot topology block ReadWriteOnce ReadWriteOncePod ReadOnlyMany ReadWriteMany`) {
		require.Contains(t, features, name)
		assert.Contains(t, []any{"yes", "no", "unknown"}, features[name].(object)["answer"], name)
		assert.NotEmpty(t, features[name].(object)["reason"], name)
	}
}

func TestTwentyAtOnce(t *testing.T) {
	bothWays(t, func(r *rig) {
		d, flags := r.driver()
		all := func(args func(workload string) []string) map[string]bool {
			var running []*process
			for i := range 20 {
				running = append(running, r.command(args(fmt.Sprint("w", i))...).start())
			}
			outputs := map[string]bool{}
			for _, p := range running {
				res := p.wait()
				require.Zero(r, res.status, res.stderr)
				outputs[strings.TrimSpace(res.stdout)] = true
			}
			return outputs
		}
		paths := all(func(w string) []string { return append([]string{"acquire", w, "pv-1"}, flags...) })
		assert.Len(r, paths, 20)
		for path := range paths {
			assert.True(r, r.mounted(path), path)
		}
		all(func(w string) []string { return []string{"release", w} })
		assert.False(r, r.mounted(r.root))
		assert.Equal(r, []int{1, 1}, []int{d.Count("NodeStageVolume"), d.Count("NodeUnstageVolume")})
	})
}

func TestVerifyExposesALie(t *testing.T) {
	r := kernelRig(t)
	d, flags := r.driver(csitest.RestoresEmpty)
	res := r.run(append(flags, "verify", "fast", "--size", "16Mi")...)
	assert.Equal(t, 1, res.status)
	assert.Regexp(t, `\nrestore +yes +no +FAILED +\S`, res.stdout)
	assert.Len(t, d.Volumes(), 1)
}

func TestCompletion(t *testing.T) {
	r := kernelRig(t)
	offers := func(line string) []string {
		return strings.Split(r.ok(append([]string{"__complete"}, strings.Split(line, " ")...)...), "\n")
	}
	const noFiles = ":4"
	assert.Equal(t, []string{noFiles}, offers("release "))
	assert.NoDirExists(t, r.root)

	_, flags := r.driver()
	r.ok(append(flags, "create", "data", "--class", "fast", "--size", "16Mi")...)
	r.ok(append(flags, "snapshot", "create", "data", "nightly")...)
	r.ok("acquire", "web", "data", "--as", "site")
	r.ok("acquire", "w\x1b[2J", "data")
	for line, want := range map[string]string{
		"release ":                  "web",
		"release web ":              "site",
		"release web site ":         "",
		"prune --keep w":            "web",
		"-f m.yaml acquire web ":    "claim data pv-1",
		"-f m.yaml can f":           "fast fixed",
		"can image exp":             "expand expand-online",
		"snapshot delete ":          "nightly",
		"create x --from-snapshot ": "nightly",
		"driver i":                  "image",
		"completion z":              "zsh",
		"status -o ":                "text json",
	} {
		got := offers(line)
		for i := range got {
			got[i], _, _ = strings.Cut(got[i], "\t")
		}
		assert.Equal(t, strings.Fields(want+" "+noFiles), got, line)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		assert.Contains(t, r.ok("completion", shell), "__complete")
	}
}
