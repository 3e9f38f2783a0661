package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// names returns the names in the JSON list that a command prints.
func (r *rig) names(args ...string) []string {
	r.Helper()
	var names []string
	for _, e := range decode[[]node.Entry](r, r.ok(append(args, "-o", "json")...)) {
		names = append(names, e.Name)
	}
	return names
}

func (r *rig) inspect(args ...string) node.Details {
	r.Helper()
	return decode[node.Details](r, r.ok(append([]string{"inspect", "-o", "json"}, args...)...))
}

// store writes the file "file" in a volume, which it leaves unheld.
func (r *rig) store(volume, text string) {
	r.Helper()
	require.NoError(r, os.WriteFile(filepath.Join(r.ok("acquire", "writer", volume), "file"), []byte(text), 0o600))
	r.ok("release", "writer")
}

// stored reads what store wrote.
func (r *rig) stored(volume string) string {
	r.Helper()
	text, err := os.ReadFile(filepath.Join(r.ok("acquire", "reader", volume), "file"))
	require.NoError(r, err)
	r.ok("release", "reader")
	return string(text)
}

func TestInventoryUsage(t *testing.T) {
	r := plainRig(t)
	for line, want := range map[string]string{
		"ls --retained --label a":          "either",
		"label data":                       "too few",
		"label data team":                  "KEY=VALUE",
		"label data =web":                  "KEY=VALUE",
		"label data -":                     "KEY=VALUE",
		"create a --size 1Gi --label team": "KEY=VALUE",
		"create a --size 1Gi --for=":       "--for is empty",
		"adopt data --class keep":          "handle",
		"snapshot create data s --keep 2":  "either",
		"snapshot create data --keep 0":    "at least 1",
		"rollback data":                    "too few",
	} {
		res := r.run(strings.Fields(line)...)
		assert.Equal(t, exitUsage, res.status, line)
		assert.Contains(t, res.stderr, want, line)
	}
	assert.Empty(t, r.offers("inspect "))
	assert.NoDirExists(t, r.root)
}

func TestListLabelAndRename(t *testing.T) {
	bothWays(t, func(r *rig) {
		for _, line := range []string{"ls", "ls --retained", "snapshot ls"} {
			assert.Equal(r, "[]", r.ok(strings.Fields(line+" -o json")...))
		}
		const note = "note=a,b=c, d-"
		r.ok("create", "data", "--size", "16Mi", "--label", note, "--label", "team=web")
		r.ok("create", "bare", "--size", "16Mi")
		bare := decode[[]map[string]json.RawMessage](r, r.ok("ls", "-o", "json"))[0]
		for _, key := range strings.Fields("name class driver handle size used created labels state holders") {
			assert.Contains(r, bare, key)
		}
		assert.Equal(r, "{}", string(bare["labels"]))
		assert.Equal(r, "[]", string(bare["holders"]))
		assert.WithinDuration(r, time.Now(), decode[time.Time](r, string(bare["created"])), time.Hour)

		path := r.ok("acquire", "web", "data")
		assert.Regexp(r, `\ndata +image +16Mi +[\d.]+(B|Ki|Mi) +ready +web/data +\d+[sm] +`+note+`, team=web$`, r.ok("ls"))
		assert.Equal(r, []string{"data"}, r.names("ls", "--label", note, "--label", "team"))
		assert.Empty(r, r.names("ls", "--label", "team="))

		const hostile = "\x1b[2J\nforged"
		r.ok("label", "data", "team-", "x-", "x="+hostile, "y=1", "y-")
		assert.Equal(r, map[string]string{"note": "a,b=c, d-", "x": hostile}, r.inspect("data").Labels)
		for _, line := range []string{"ls", "inspect data", "label data team-"} {
			assert.Contains(r, r.ok(strings.Fields(line)...), `x=\x1b[2J\nforged`)
		}
		r.refuses("UTF-8", "label", "data", "k=\xff")

		r.ok("snapshot", "create", "data", "bare", "--label", "why=upgrade")
		r.ok("rename", "data", "archive")
		r.ok("rename", "data", "archive")
		r.refuses("exists", "rename", "archive", "bare")
		assert.Equal(r, path, r.ok("acquire", "web", "archive", "--as", "data"))
		snapshots := decode[[]node.SnapshotEntry](r, r.ok("snapshot", "ls", "archive", "--label", "why", "-o", "json"))
		require.Len(r, snapshots, 1)
		assert.Equal(r, "archive", snapshots[0].Source)
		assert.Len(r, r.inspect("archive").Snapshots, 1)
		assert.Equal(r, manager.KindVolume, r.inspect("bare").Kind)
		assert.Equal(r, "archive", r.inspect("bare", "--snapshot").Source)
		r.ok("rename", "--snapshot", "bare", "before")
		r.ok("label", "--snapshot", "before", "why=test")
		assert.Equal(r, map[string]string{"why": "test"}, r.inspect("before").Labels)

		for _, line := range []string{"inspect archiv", "label archiv a=b", "rename archiv x", "rollback archiv before", "snapshot ls archiv"} {
			r.refuses(`did you mean "archive"?`, strings.Fields(line)...)
		}
		r.refuses(`did you mean "before"?`, "inspect", "befor")
		r.refuses(`did you mean "before"?`, "rollback", "archive", "befor")
		assert.Equal(r, []string{"archive", "bare", "before"}, r.offers("inspect "))
		assert.Equal(r, []string{"before"}, r.offers("rollback archive "))
		assert.Empty(r, r.offers("rollback bare "))

		r.ok("release", "web")
		r.ok("delete", "archive")
		assert.Equal(r, []string{"before"}, r.names("snapshot", "ls", "data"), "a snapshot remembers the name that its source had then")
	})
}

func TestRetainedDataStaysWithinReach(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.write("in.yaml", imageClasses)
		handle := r.made("create data --class keep --size 16Mi --label team=web").Handle
		r.store("data", "kept")
		deleted := r.run("delete", "data")
		assert.Contains(r, deleted.stdout, handle)
		assert.Contains(r, r.ok("ls", "--retained"), handle)
		assert.Equal(r, []string{handle}, r.offers("adopt again --handle "))

		_, advice, found := strings.Cut(strings.TrimSpace(deleted.stderr), "its class: volkit ")
		require.True(r, found, deleted.stderr)
		out, err := exec.CommandContext(r.Context(), "sh", "-c", `"$0" -f "$1" `+advice, binary, filepath.Join(r.dir, "in.yaml")).CombinedOutput()
		require.NoError(r, err, string(out))
		assert.Equal(r, "kept", r.stored("data"))
		r.refuses(`"data"`, withFile("adopt again --class keep --handle "+handle)...)

		r.ok("delete", "data")
		for range 2 {
			assert.Equal(r, map[string]string{"team": "web"}, r.made("adopt again --class keep --handle "+handle).Labels)
		}
		assert.Equal(r, "kept", r.stored("again"))
		assert.Empty(r, r.names("ls", "--retained"))

		r.ok("delete", "again")
		assert.Contains(r, r.run("dismiss", "again").stderr, "its handle is "+handle)
		assert.Contains(r, r.ok("dismiss", handle), "dismissed")
		r.ok("dismiss", handle)
		assert.Empty(r, r.names("ls", "--retained"))
		r.made("adopt found --class keep --size 16Mi --handle " + handle)
		assert.Equal(r, "kept", r.stored("found"))
	})
}

func TestInventoryRespectsOtherNames(t *testing.T) {
	r := kernelRig(t)
	r.write("in.yaml", imageClasses+claimManifest("shop", "data", "storageClassName: keep")+claimManifest("shop", "spare", "storageClassName: keep"))
	handle := r.made("create data").Handle
	r.ok("create", "other", "--size", "16Mi")
	for line, want := range map[string]string{
		"rename other volkit-verify-x":                       "scratch",
		"adopt volkit-verify-x --class image --handle h":     "scratch",
		"create x --size 16Mi --for volkit-verify-x":         "scratch",
		"rename other shop/data":                             "claim",
		"adopt shop/data --class image --handle h":           "claim",
		"-f in.yaml rename other spare":                      "the files define",
		"-f m.yaml rename other pv-1":                        "the files define",
		"-f m.yaml rename other claim":                       "the files define",
		"-f m.yaml adopt pv-1 --class fast --handle another": "the files define",
		"-f m.yaml label pv-1 a=b":                           "not in the inventory",
		"inspect bank/data":                                  "not found",
		"rename bank/data x":                                 "not found",
	} {
		r.refuses(want, strings.Fields(line)...)
	}
	r.ok("label", "shop/data", "a=b")
	assert.Equal(t, "data", r.inspect("shop/data").Name)
	r.ok("delete", "shop/data")
	assert.Equal(t, "shop", r.made("adopt shop/spare --class keep --handle "+handle).Namespace)
	r.ok("rename", "shop/spare", "moved")
	r.ok("rename", "shop/spare", "moved")
	assert.Equal(t, []string{"moved", "other"}, r.names("ls"))
}

func TestRollbackRotationAndVolumesForAWorkload(t *testing.T) {
	bothWays(t, func(r *rig) {
		r.ok("create", "data", "--size", "16Mi", "--label", "team=web")
		r.store("data", "old")
		r.ok("snapshot", "create", "data", "by-hand")
		r.store("data", "new")
		r.ok("acquire", "web", "data")
		r.refuses("web", "rollback", "data", "by-hand")
		r.ok("release", "web")
		assert.Equal(r, "volume data rolled back to by-hand", r.ok("rollback", "data", "by-hand"))
		assert.Equal(r, "old", r.stored("data"))
		assert.Equal(r, []string{"data"}, r.names("ls", "--label", "team=web"))

		first := decode[manager.Rotation](r, r.ok("snapshot", "create", "data", "-o", "json"))
		second := decode[manager.Rotation](r, r.ok("snapshot", "create", "data", "--keep", "2", "--label", "by=timer", "-o", "json"))
		assert.Empty(r, second.Deleted)
		assert.Equal(r, map[string]string{"by": "timer"}, second.Labels)
		assert.Contains(r, r.ok("snapshot", "create", "data", "--keep", "2"), "snapshot "+first.Name+" deleted")
		left := r.names("snapshot", "ls", "data")
		require.Len(r, left, 3)
		assert.Equal(r, []string{"by-hand", second.Name}, left[:2])

		r.ok("create", "one", "--from-volume", "data", "--for", "job-1")
		r.ok("create", "two", "--size", "16Mi", "--for", "job-2")
		assert.Equal(r, "workload job-1 released; volumes deleted with it: 1", r.ok("release", "job-1"))
		assert.Equal(r, []string{"data", "two"}, r.names("ls"))
		assert.Equal(r, "volume two deleted with its workload", r.ok("prune", "--all"))
		assert.Equal(r, []string{"data"}, r.names("ls"))
	})
}

func TestHungDriverDoesNotHangTheList(t *testing.T) {
	r := kernelRig(t)
	d := r.driverWithVolumes("remote")
	r.ok("create", "local", "--size", "16Mi", "--class", "image")
	r.ok("acquire", "web", "remote")
	r.ok("acquire", "web", "local")
	gate := d.Hold("NodeGetVolumeStats")
	defer gate.Release()
	entries := decode[[]node.Entry](t, r.ok("ls", "-o", "json", "--timeout", "0"))
	r.reach(gate)
	require.Len(t, entries, 2)
	assert.NotNil(t, entries[0].Used)
	assert.Nil(t, entries[1].Used)
}

// outstay runs a command whose copy lasts until it has shown progress and passed its timeout.
func (v *slowVolume) outstay(args ...string) {
	v.Helper()
	p, shown, closed := v.onTerminal(append(args, "--timeout=2s")...)
	v.advance()
	draft := v.draft()
	v.until("progress and the notice", func() bool {
		return strings.Contains(shown.String(), "copied") && strings.Contains(shown.String(), "staying until the copy ends")
	})
	v.advance()
	assert.Equal(v, draft, v.draft())
	v.hurry.Store(true)
	status := p.wait().status
	<-closed
	require.Zero(v, status, shown.String())
}

func TestRotationStaysForItsOneCopy(t *testing.T) {
	v := copyRig(t).slowVolume()
	v.outstay("snapshot", "create", "data", "--keep", "5")
	assert.Len(t, v.names("snapshot", "ls"), 1)
	assert.Len(t, v.files("snapshots/*"), 1)
}

// slowSnapshot leaves the volume unheld and changed since its snapshot "s", which is slow to restore.
func (r *rig) slowSnapshot() *slowVolume {
	v := r.slowVolume()
	v.hurry.Store(true)
	v.ok(takeSnapshot...)
	require.NoError(v, os.Remove(filepath.Join(v.path, "big")))
	v.ok("release", "web")
	v.slowDown("snapshots/*/image")
	v.reads.Store(0)
	v.hurry.Store(false)
	return v
}

func (v *slowVolume) rolledBack() {
	v.Helper()
	data, err := os.ReadFile(filepath.Join(v.ok("acquire", "check", "data"), "big"))
	require.NoError(v, err)
	assert.True(v, bytes.Equal(payload, data))
	assert.Len(v, v.files("volumes/vol-*"), 1)
}

func TestRollbackStaysForItsCopy(t *testing.T) {
	v := copyRig(t).slowSnapshot()
	v.outstay("rollback", "data", "s")
	v.rolledBack()
}

func TestRepeatedRollbackJoinsTheAgentsRestore(t *testing.T) {
	r := copyRig(t)
	r.serve("agent")
	v := r.slowSnapshot()
	tryBriefly := func() {
		res := r.run("rollback", "data", "s", "--timeout", "300ms")
		require.Equal(t, exitFailed, res.status, res.stderr)
	}
	r.until("the copy to start", func() bool {
		tryBriefly()
		return v.reads.Load() > 0
	})
	draft := v.draft()
	tryBriefly()
	v.advance()
	assert.Equal(t, draft, v.draft())
	assert.Equal(t, []string{"data"}, r.names("ls"))
	v.hurry.Store(true)
	r.ok("rollback", "data", "s")
	v.rolledBack()
}

func TestAnEndedVolumeGoesWithItsLastHolder(t *testing.T) {
	bothWaysWithDisks(t, func(r *rig) {
		for release, want := range map[string]string{
			"release last":         "workload last released; volumes deleted with it: 1",
			"release last scratch": "holder last/scratch released; volumes deleted with it: 1",
		} {
			r.do("create scratch --size 16Mi --for job")
			r.do("acquire first scratch")
			r.do("acquire last scratch")
			assert.Equal(r, "workload job released; volumes to be deleted once nobody holds them: 1", r.do("release job"))
			assert.Equal(r, "workload first released", r.do("release first"))
			assert.Equal(r, want, r.do(release))
			assert.Equal(r, []string{"data"}, r.names("ls"))
		}
	})
}
