package volumetest

import (
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// configure gives the suite's config for one of the test plugins, with a flaw switched on.
type configure func(flaw string, m mounttest.Machine) Config

// brokenPlugins has each plugin with its flaw, the check that catches it, and what that must say.
var brokenPlugins = []struct {
	config      configure
	flaw, check string
	rule        rule
	what        string
}{
	{flawedConfig, "learns its name late", "Identity", ruleIdentity, `the name is "unnamed" before Init and "flawed" after it`},
	{flawedConfig, "claims every spec", "Identity", ruleIdentity, "CanSupport accepts a spec for the driver"},
	{flawedConfig, "initialises once", "Identity", ruleIdentity, "a second Init failed: already initialised"},
	{flawedConfig, "mounts nothing", "Lifecycle", ruleLifecycle, "SetUp succeeded, and nothing is mounted"},
	{flawedConfig, "stacks mounts", "Repeats", ruleIdempotence, "on repeating SetUp: it added a mount"},
	{flawedConfig, "attaches once", "Repeats", ruleIdempotence, "on repeating Attach: Attach failed: already attached"},
	{flawedConfig, "needs its attachment", "NeverStarted", ruleUndo, "Detach failed: no device"},
	{flawedConfig, "needs a mount", "HalfFinished", ruleUndo, "in SetUp (Bind) failed before acting: TearDown failed: not mounted"},
	{flawedConfig, "trusts the directory", "Retry", ruleRetry, "(Bind) failed before acting: SetUp succeeded, and nothing is mounted"},
	{flawedConfig, "remembers targets", "Restart", ruleRestart, "in a new instance: TearDown failed: unknown target"},
	{flawedConfig, "trusts a marker", "Reboot", ruleRestart, "after a reboot: the holder cannot read what was written"},
	{flawedConfig, "ignores read-only", "ReadOnly", ruleReadOnly, "with SetUpRequest.ReadOnly: SetUp succeeded for a read-only holder, who can write"},
	{flawedConfig, "ignores the access mode", "ReadOnly", ruleReadOnly, "with the access mode ReadOnlyMany: SetUp succeeded"},
	{flawedConfig, "shares read-only", "Holders", ruleIsolation, "the second holder cannot write"},
	{flawedConfig, "tears all down", "Holders", ruleIsolation, "after the first holder left: the second holder has lost its target"},
	{flawedConfig, "mixes volumes up", "Volumes", ruleIsolation, `reads "third volume", not "first volume"`},
	{flawedConfig, "deletes data", "Data", ruleData, "a later holder cannot read what was written"},
	{flawedConfig, "keeps ephemeral data", "Data", ruleData, "its data came back after TearDown"},
	{flawedConfig, "ignores the context", "Cancelled", ruleContext, "SetUp returned <nil>, not context.Canceled"},
	{flawedConfig, "drops the context", "Interrupted", ruleContext, "still waiting for Inspect"},
	{flawedConfig, "stays staged", "Lifecycle", ruleCleanUp, "the staging path is still mounted"},
	{flawedConfig, "leaves the target", "Lifecycle", ruleCleanUp, "the target is still there, as a directory"},
	{flawedConfig, "mounts on the side", "Lifecycle", ruleCleanUp, `target.side"]`},
	{flawedConfig, "swallows errors", "HalfFinished", ruleCleanUp, "TearDown succeeded, and the target is still mounted"},
	{flawedConfig, "always claims no effect", "HalfFinished", ruleNoEffect, "marked NoEffect, yet before it"},
	{flawedConfig, "logs the secret", "Lifecycle", ruleSecrecy, "MountDevice logged a secret"},
	{flawedConfig, "quotes the secret", "HalfFinished", ruleSecrecy, "MountDevice returned the error mount with [the secret]"},
	{flawedConfig, "edits the spec", "Lifecycle", ruleSpec, "SetUp changed the spec"},

	{spoiltConfig, "gives a directory", "Lifecycle", ruleBlock, "the target is no block device: directory"},
	{spoiltConfig, "creates anew", "Create", ruleCreate, "on repeating CreateVolume: one name gave the handles"},
	{spoiltConfig, "keeps names in memory", "Create", ruleCreate, "in a new instance: one name gave the handles"},
	{spoiltConfig, "has one volume", "Create", ruleCreate, "two names gave the one handle"},
	{spoiltConfig, "rounds down", "Create", ruleCreate, "returned 33554431 bytes, and 33554432 were asked for"},
	{spoiltConfig, "empties on a repeat", "Create", ruleCreate, "a holder cannot read what was written"},
	{spoiltConfig, "deletes once", "Delete", ruleDelete, "on repeating DeleteVolume: DeleteVolume failed"},
	{spoiltConfig, "knows its handles", "Delete", ruleDelete, "never issued: DeleteVolume failed"},
	{spoiltConfig, "deletes nothing", "Delete", ruleDelete, "the old data came back"},
	{spoiltConfig, "deletes once", "Clone", ruleDelete, "deleted what it had created: DeleteVolume failed"},
	{spoiltConfig, "deletes nothing", "List", ruleList, "1 times, not 0"},
	{spoiltConfig, "lists one page", "List", ruleList, "0 times, not 1"},
	{spoiltConfig, "grows too little", "Expand", ruleExpand, "returned 67108863 bytes, and 67108864 were asked for"},
	{spoiltConfig, "forgets the filesystem", "Expand", ruleExpand, "its total in Stats went from 33554432 to 33554432"},
	{spoiltConfig, "shrinks", "Expand", ruleExpand, "shrank from 67108864 bytes to 33554432"},
	{spoiltConfig, "grows by starting over", "Expand", ruleExpand, "cannot read what was written"},
	{spoiltConfig, "only claims online", "ExpandOnline", ruleOnline, "NodeExpand failed: conflict"},
	{spoiltConfig, "keeps snapshots in memory", "Snapshot", ruleSnapshot, "in a new instance: one name gave the IDs"},
	{spoiltConfig, "needs the snapshot", "Snapshot", ruleSnapshot, "on repeating DeleteSnapshot: DeleteSnapshot failed"},
	{spoiltConfig, "ignores the filter", "ListSnapshots", ruleList, "ListSnapshots by volume shows"},
	{spoiltConfig, "copies nothing", "Restore", ruleCopy, "the copy cannot read what was written"},
	{spoiltConfig, "retakes snapshots", "Restore", ruleCopy, `the copy reads "after the snapshot"`},
	{spoiltConfig, "copies nothing", "Clone", ruleCopy, "the copy cannot read what was written"},
	{spoiltConfig, "clones by alias", "Clone", ruleCopy, "the copy has the handle of its origin"},
	{spoiltConfig, "shrugs at a missing source", "Clone", ruleMissingSource, "succeeded from a source that is gone"},
	{spoiltConfig, "swaps its figures", "Stats", ruleStats, "figures that cannot be"},
	{spoiltConfig, "measures nothing", "Stats", ruleStats, "no bytes for a volume that holds data"},
	{spoiltConfig, "creates regardless", "StorageCancelled", ruleContext, "CreateVolume returned <nil>, not context.Canceled"},
	{spoiltConfig, "quotes the secret", "StorageCancelled", ruleSecrecy, "CreateVolume returned the error log in with [the secret]"},
	{spoiltConfig, "logs the secret", "Snapshot", ruleSecrecy, "CreateSnapshot logged a secret"},

	{shelfConfig, "accepts a missing source", "MissingSource", ruleMissingSource, "succeeded from a volume that never existed"},
	{withoutReport, "accepts a missing source", "MissingSource", ruleMissingSource, "succeeded from a volume that never existed"},
	{shelfConfig, "accepts a missing snapshot", "MissingSource", ruleMissingSource, "succeeded from a snapshot that never existed"},
	{shelfConfig, "checks only a source's spelling", "MissingSource", ruleMissingSource, "succeeded from a volume that was deleted"},
	{shelfConfig, "keeps a failed copy", "MissingSource", ruleMissingSource, "a repeat of the failed CreateVolume succeeded"},
	{shelfConfig, "answers with the old, smaller size", "OtherSize", ruleNameConflict, "succeeded with 33554432 bytes, and 67108864 were asked for"},
	{shelfConfig, "echoes the size asked for", "OtherSize", ruleNameConflict, "claimed 67108864 bytes, and then 33554432"},
	{spoiltConfig, "claims a size that it lacks", "OtherSize", ruleNameConflict, "its total in Stats went from 33554432 to 33554432"},
	{shelfConfig, "accepts a name with another source", "OtherSource", ruleNameConflict, "under the name of a volume that had no source"},
	{shelfConfig, "compares only the kind of source", "OtherSource", ruleNameConflict, "under the name of a copy of another"},
	{shelfConfig, "gives a copy for an empty volume", "OtherSource", ruleNameConflict, "with no source, under the name of a copy"},
	{shelfConfig, "hands out another volume's snapshot", "OtherVolume", ruleNameConflict, "under the name of another volume's snapshot"},
	{shelfConfig, "mounts a missing volume as an empty one", "MissingVolume", ruleMissingVolume, "was deleted: every step succeeded"},
	{shelfConfig, "makes the volume that it finds missing", "MissingVolume", ruleMissingVolume, "was deleted: every step succeeded"},
	{shelfConfig, "falls back on memory", "MissingVolume", ruleMissingVolume, "was deleted: every step succeeded"},
	{shelfConfig, "snapshots a missing volume", "MissingVolume", ruleMissingVolume, "CreateSnapshot succeeded of a volume that does not exist"},
	{binderConfig, "mounts a missing volume as an empty one", "MissingVolume", ruleMissingVolume, "was removed: every step succeeded"},
	{withMissing, "mounts a missing volume as an empty one", "MissingVolume", ruleMissingVolume, "Config.Missing: every step succeeded"},
	{scratchConfig, "drops mount options", "MountOptions", ruleOptions, `mounted without "noexec"`},
	{scratchConfig, "keeps only the first mount option", "MountOptions", ruleOptions, `mounted without "noatime"`},
	{scratchConfig, "drops mount options when read-only", "MountOptions", ruleOptions, "for a read-only holder: every step succeeded"},
	{shelfConfig, "binds without its options", "MountOptions", ruleOptions, "the holder can write"},
	{withOptionsInSpec, "binds without its options", "MountOptions", ruleOptions, "the holder can write"},
}

// withoutReport hides all but CreateVolume and DeleteVolume, so that the plugin does not claim its clones.
func withoutReport(flaw string, m mounttest.Machine) Config {
	cfg := shelfConfig(flaw, m)
	cfg.New = func(*testing.T, mounttest.Machine) volume.VolumePlugin {
		return struct{ volume.Provisioner }{&shelf{binder{flaw: flaw}}}
	}
	return cfg
}

func withMissing(flaw string, m mounttest.Machine) Config {
	cfg := binderConfig(flaw, m)
	cfg.Missing = flawedConfig(flaw, m).Spec
	return cfg
}

func withOptionsInSpec(flaw string, m mounttest.Machine) Config {
	cfg := binderConfig(flaw, m)
	plain := cfg.Spec
	cfg.Spec = func(t *testing.T, m mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
		spec := plain(t, m, p)
		spec.MountOptions = []string{"nosuid"}
		return spec
	}
	return cfg
}

// report runs one check, and returns what it has to say.
func report(t *testing.T, name string, cfg Config) (text string) {
	r := newRig(t, cfg, 50*time.Millisecond, func(report string) {
		text = report
		runtime.Goexit()
	})
	r.skipped = func(string) { runtime.Goexit() }
	all := slices.Concat(checks, storageChecks)
	c := all[slices.IndexFunc(all, func(c check) bool { return c.name == name })]
	var wg sync.WaitGroup
	wg.Go(func() { c.on(r) })
	wg.Wait()
	return text
}

func TestSuiteCatchesBrokenPlugins(t *testing.T) {
	covered := map[string]bool{}
	for _, c := range brokenPlugins {
		covered[c.check] = true
		t.Run(c.flaw, func(t *testing.T) {
			mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
				text := report(t, c.check, c.config(c.flaw, m))
				require.Contains(t, text, fmt.Sprintf("broken rule %q: %s", c.rule.name, c.rule.duty))
				require.Contains(t, text, c.what)
				require.Contains(t, text, "how to mend it: "+c.rule.mend)
				require.NotContains(t, text, "sesame")
			})
		})
	}
	for _, c := range slices.Concat(checks, storageChecks) {
		require.True(t, covered[c.name], "the check %s needs a broken plugin", c.name)
	}
}

func TestSuitePassesSoundPlugins(t *testing.T) {
	onDemand := shelfConfig("mounts a missing volume as an empty one", nil)
	declared := onDemand
	declared.CreatesOnDemand = true
	onDemand.Spec = func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
		return &volume.Spec{Driver: "flawed", Handle: rand.Text()}
	}
	for name, cfg := range map[string]Config{
		"has every step":                            flawedConfig("", nil),
		"binds what others make":                    binderConfig("", nil),
		"names a missing volume":                    withMissing("", nil),
		"applies mount options":                     scratchConfig("", nil),
		"only binds, and is given no mount options": binderConfig("binds without its options", nil),
		"clones without claiming to":                withoutReport("", nil),
		"never clones":                              withoutReport("never clones", nil),
		"provisions":                                shelfConfig("", nil),
		"grows on a repeat":                         shelfConfig("grows on a repeat", nil),
		"has no sizes":                              shelfConfig("has no sizes", nil),
		"creates on first use":                      onDemand,
		"says that it creates on first use":         declared,
	} {
		cfg.Machine = nil
		t.Run(name, func(t *testing.T) { Run(t, cfg) })
	}
}
