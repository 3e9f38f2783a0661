// Package csitest is a strict CSI driver for testing the programs that call one. It serves
// Identity, Node, Controller and GroupController over a real UNIX socket, and binds each volume's directory
// through a [mount.Mounter]: the kernel's, or the fake, which needs neither root nor Linux.
//
//	machine := mounttest.New(t)
//	driver := csitest.New(t, csitest.Config{Mounter: machine, Attach: true, Stage: true})
//	spec := driver.AddVolume("data")
//	// Give driver.Endpoint(), spec and machine to the code under test.
//
// # Capabilities
//
// Each capability is an option of [Config], and [Full] sets them all. Volumes come from
// [Driver.AddVolume] or CreateVolume. Snapshots and clones are real copies. [Driver.Volumes] and
// [Driver.Snapshots] tell what exists, so that a test can prove that nothing leaked.
//
// # Habits
//
// Real drivers leave mounts behind, ignore read-only and finish calls late. Each such [Habit]
// is switched on by name in Config.Habits, and [Habits] lists them for a table test.
//
// # Breaches
//
// Real drivers forgive a careless caller until data is lost. This one checks each call as it
// arrives: the order of steps, required fields and their sizes, paths, contexts, the node id,
// capabilities, secret keys, the HTTP/2 authority, names, ranges and topology, and that a
// volume, snapshot or name has one call at a time. A call that breaks a rule does nothing and gets
// the specification's status code, unless a habit lets it through or it only leaves out a
// field that the driver can do without. Either way the breach is kept for [Driver.Err], and fails the test that called
// [New].
//
// Order is judged by what the caller was told: a stage that took effect but answered with an
// error does not permit a publish. These are legal:
//
//   - repeating a call, and undoing a step that failed or never ran;
//   - calling while an earlier call runs whose caller gave up: the answer is ABORTED;
//   - staging or publishing again after a reboot or a lost mount: the driver mounts again;
//   - unstaging or detaching when the mounts in the way have gone by themselves;
//   - adding keys under csi.storage.k8s.io/ to a publish's volume context, as kubelet does.
//
// # Scripts
//
// [Driver.FailBefore], [Driver.FailAfter] and [Driver.Hold] change the next call of a method,
// and [Driver.RequireSecret] guards one. All are built on [Driver.Intercept]. Methods go by their
// CSI names, such as "NodeStageVolume"; any other name panics. [Driver.Stop] and [Driver.Restart]
// make an outage. [Driver.Calls] and [Driver.Count] tell what arrived.
//
// # Limits
//
// There is one node. Sizes are bookkeeping: no write fails for lack of room. Filesystem types and
// mount flags other than "ro" have no effect. Block volumes need a [mounttest.Machine] as the
// Mounter. Staging one mounts nothing, its read-only device shares no bytes with its writable one,
// and on the kernel a device keeps the size it had when first used. The members of a group
// snapshot are copied one after another. Of CSI's alpha calls, only NodeGetVolumeHealth is served.
package csitest
