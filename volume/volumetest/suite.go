package volumetest

import (
	"slices"
	"testing"
	"time"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// Config tells Run how to make the plugin and its volumes. New and Spec are required.
type Config struct {
	// New returns a new instance that has not been initialised. To test a restart it is called
	// again with the same m, which can be a map key. Whatever mounts on the plugin's behalf,
	// such as a driver, must do so through m: that is how the suite injects failures.
	New func(t *testing.T, m mounttest.Machine) volume.VolumePlugin
	// Spec returns a fresh, empty, writable volume each time; p is initialised. The volume is a
	// directory, a file or, with Block, a device. If it is read-only by nature, set ReadOnly, and no data is checked.
	// If it takes only one holder, set the access mode ReadWriteOncePod.
	// The spec is also the template for the volumes that the suite creates, and deletes again.
	// If its Capacity is 0 they have 32 MiB, or 320 MiB for xfs.
	Spec func(t *testing.T, m mounttest.Machine, p volume.VolumePlugin) *volume.Spec
	// Parameters are sent with every CreateVolume.
	Parameters map[string]string
	// Machine makes the machine for each check. The default is the fake; mounttest.Kernel gives real mounts.
	Machine func(testing.TB) mounttest.Machine
	// Secret is sent with every step that takes one. The default is a made-up one.
	// Values shorter than 6 bytes are not looked for in logs and errors, as they turn up by chance.
	Secret volume.Secret
	// Missing, if set, returns a spec like those of Spec for a volume that does not exist. It is for
	// a plugin whose volumes the suite cannot take away by itself, such as one whose handles are paths.
	Missing func(t *testing.T, m mounttest.Machine, p volume.VolumePlugin) *volume.Spec
	// CreatesOnDemand says that a volume that does not exist is meant to be created on first use.
	// It is needed only if Spec creates its volumes all the same.
	CreatesOnDemand bool
}

// Run checks a plugin against the rules in the package comment. Each check is a subtest,
// with a machine and a plugin of its own. They run one after another.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	if cfg.New == nil || cfg.Spec == nil {
		t.Fatal("volumetest.Run needs Config.New and Config.Spec")
	}
	for _, c := range slices.Concat(checks, storageChecks) {
		t.Run(c.name, func(t *testing.T) {
			c.on(newRig(t, cfg, 10*time.Second, func(report string) { t.Fatal(report) }))
		})
	}
}

// check is one scenario. A failure in it is put down to its rule, unless it breaks one that holds everywhere.
type check struct {
	name string
	rule rule
	run  func(*rig)
}

// checks are for every plugin.
var checks = []check{
	{"Identity", ruleIdentity, checkIdentity},
	{"Lifecycle", ruleLifecycle, checkLifecycle},
	{"Repeats", ruleIdempotence, checkRepeats},
	{"NeverStarted", ruleUndo, checkNeverStarted},
	{"HalfFinished", ruleUndo, checkHalfFinished},
	{"Retry", ruleRetry, checkRetry},
	{"Restart", ruleRestart, checkRestart},
	{"Reboot", ruleRestart, checkReboot},
	{"ReadOnly", ruleReadOnly, checkReadOnly},
	{"Holders", ruleIsolation, checkHolders},
	{"Volumes", ruleIsolation, checkVolumes},
	{"Data", ruleData, checkData},
	{"MountOptions", ruleOptions, checkMountOptions},
	{"MissingVolume", ruleMissingVolume, checkMissingVolume},
	{"Cancelled", ruleContext, checkCancelled},
	{"Interrupted", ruleContext, checkInterrupted},
}

// storageChecks skip themselves where volume.Capabilities answers no.
var storageChecks = []check{
	{"Create", ruleCreate, checkCreate},
	{"OtherSize", ruleNameConflict, checkOtherSize},
	{"OtherSource", ruleNameConflict, checkOtherSource},
	{"OtherVolume", ruleNameConflict, checkOtherVolume},
	{"MissingSource", ruleMissingSource, checkMissingSource},
	{"Delete", ruleDelete, checkDelete},
	{"List", ruleList, checkList},
	{"Expand", ruleExpand, checkExpand},
	{"ExpandOnline", ruleOnline, checkExpandOnline},
	{"Snapshot", ruleSnapshot, checkSnapshot},
	{"ListSnapshots", ruleList, checkListSnapshots},
	{"Restore", ruleCopy, checkRestore},
	{"Clone", ruleCopy, checkClone},
	{"Stats", ruleStats, checkStats},
	{"StorageCancelled", ruleContext, checkStorageCancelled},
}

func (c check) on(r *rig) {
	r.rule = c.rule
	r.start()
	c.run(r)
	r.deleteAll()
	r.stop()
	r.keepsSecrets("the plugin", nil)
}

// rule is a duty of plugins, and the usual way to meet it.
type rule struct{ name, duty, mend string }

var (
	ruleIdentity = rule{"identity", "a plugin has one name, claims only its own specs, and can be initialised again",
		"return a constant from GetPluginName, compare spec.Driver with it in CanSupport, and let Init only store the host"}
	ruleLifecycle = rule{"lifecycle", "each step works on a fresh volume, and one that reports success has done its work",
		"mount through the host's Mounter and return its errors; if targets are not mounts, say so with Traits.Unmounted"}
	ruleIdempotence = rule{"idempotence", "a repeated step succeeds, keeps the data and adds no mount",
		"look before acting: use mount.EnsureBind, mount.EnsureMount and mount.Clear, and take \"already done\" for success"}
	ruleUndo = rule{"undo", "an inverse succeeds after a step that half finished or never started",
		"undo whatever is there, and take a missing path, mount or attachment for success, as mount.Clear does"}
	ruleRetry = rule{"retry", "a step that failed can be repeated",
		"expect what an earlier try left, such as a bare mount point, and finish the work; do not take it for the work"}
	ruleRestart = rule{"restart", "a new instance carries on where the old one stopped, also after a reboot",
		"keep nothing about volumes in memory alone, and ask the Mounter, not a record, what is mounted"}
	ruleReadOnly = rule{"read-only", "a read-only holder cannot write",
		"pass SetUpRequest.IsReadOnly(), which heeds the spec and the access mode too, to the target's mount"}
	ruleIsolation = rule{"isolation", "holders, and volumes, do not disturb each other",
		"let SetUp and TearDown change only their own target, keep each volume's data apart, and guard shared state with a lock"}
	ruleData = rule{"data", "data outlives its holders, unless the volume is ephemeral: then it must not",
		"delete data in TearDown if, and only if, Describe returns Traits.Ephemeral"}
	ruleContext = rule{"context", "a step returns when its context ends, with an error that wraps the context's",
		"check ctx.Err() first, pass ctx to every call that can block, and wrap errors with %w"}
	ruleCleanUp = rule{"clean-up", "the inverses leave no mount and no target",
		"undo every mount that the step makes, and return the Mounter's errors; mount.Clear removes a target and all its layers"}
	ruleNoEffect = rule{"no effect", "an error that claims to have had no effect had none",
		"use volume.Refuse and volume.Postpone only before the first change; after it, return a plain error so that the caller undoes the step"}
	ruleSecrecy = rule{"secrecy", "no secret reaches a log or an error",
		"print a volume.Secret whole, which hides it, never its values; mask them in what another program says"}
	ruleOptions = rule{"mount options", "a spec's mount options are applied, or the spec is refused",
		"pass the request's MountOptions() to the Mounter's Mount; if the plugin only binds, refuse a spec that has any, with volume.ErrInvalid"}
	ruleMissingVolume = rule{"missing volume", "a volume that does not exist gives an error, never an empty volume",
		"make storage only in CreateVolume, and return volume.ErrNotFound elsewhere; if volumes are meant to be created on first use, set Config.CreatesOnDemand"}
	ruleSpec = rule{"spec", "a plugin does not change the spec that it is given", "work on spec.Clone()"}

	ruleBlock = rule{"block", "the target of a block volume is a block device",
		"bind the device itself on the target, or refuse a spec that has Block"}
	ruleCreate = rule{"create", "each name gives one volume of its own, of at least the size asked for",
		"derive the handle from req.Name, or keep the name with the volume; leave one that exists as it is, and round sizes up"}
	ruleNameConflict = rule{"name conflict", "a name that is taken never passes for a larger volume, or for a copy of something else",
		"keep the size and the source with each name, and return volume.ErrConflict if they do not meet the request; return a volume's real size, or 0 if it has none"}
	ruleMissingSource = rule{"missing source", "a clone or restore of something that does not exist fails",
		"look for req.Source before making anything, and return volume.ErrNotFound if it is not there"}
	ruleDelete = rule{"delete", "DeleteVolume removes the data, and succeeds for a volume that does not exist",
		"remove all that CreateVolume made, and take a missing volume, or a handle that you never issued, for success"}
	ruleList = rule{"list", "a list shows what exists and matches, once each",
		"read the list from the storage on each call, to its last page, and apply the request's filters"}
	ruleExpand = rule{"expand", "a volume grows to at least the size asked for, keeps its data and never shrinks",
		"resize only upwards and return the real size; set ExpandVolumeResult.NodeExpand if the filesystem must follow, and grow that in NodeExpand or while staging"}
	ruleOnline = rule{"online expansion", "a plugin that claims expand-online grows a volume that is in use",
		"grow the mounted filesystem in NodeExpand, or have Capabilities answer no to expand-online, for one filesystem or all"}
	ruleSnapshot = rule{"snapshot", "each name gives one snapshot of its own, and deleting one that does not exist succeeds",
		"derive the ID from req.Name, or keep the name with the snapshot; fill in Volume and Ready, and take a missing snapshot for deleted"}
	ruleCopy = rule{"copy", "a restore or clone holds its source's data, and is independent of it",
		"copy the data once, when the snapshot or volume is first made"}
	ruleStats = rule{"stats", "Stats describes a published volume with figures that can be true",
		"measure req.Path with the Mounter's Usage, and leave what is not known at 0"}
)
