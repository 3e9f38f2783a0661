// Package csitest is a strict CSI driver for testing the programs that call one. It serves
// Identity, Node and Controller over a real UNIX socket, and binds each volume's directory
// through a [mount.Mounter]: the kernel's, or the fake, which needs neither root nor Linux.
//
//	machine := mounttest.New(t)
//	driver := csitest.New(t, csitest.Config{Mounter: machine, Attach: true, Stage: true})
//	spec := driver.AddVolume("data")
//	// Give driver.Endpoint(), spec and machine to the code under test.
//
// # Breaches
//
// Real drivers forgive a careless caller until data is lost. This one checks each call as it
// arrives: the order of steps, required fields and their sizes, paths, contexts, the node id,
// capabilities, secret keys, the HTTP/2 authority, and that a volume has one call at a time.
// A call that breaks a rule does nothing and gets the specification's status code. The breach
// is kept for [Driver.Err], and fails the test that called [New].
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
// There is one node. Volumes come from [Driver.AddVolume], not CreateVolume. Filesystem types and
// mount flags other than "ro" have no effect. Block volumes need a [mounttest.Machine] as the
// Mounter. Staging one mounts nothing, and its read-only device shares no bytes with its writable one.
package csitest
