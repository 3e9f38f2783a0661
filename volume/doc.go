// Package volume is the contract between volkit and a volume plugin.
//
// A [Spec] describes a volume. A plugin takes it through up to three steps, each with an inverse:
//
//	Attach       Detach         once per node     optional: [Attachable]
//	MountDevice  UnmountDevice  once per node     optional: [DeviceMountable]
//	SetUp        TearDown       once per holder   [VolumePlugin]
//
// The caller counts references, keeps the order, retries, and makes one call at a time per
// volume. A plugin only has to make each step idempotent: a step may be repeated after it
// succeeded, and an inverse may arrive after a step that half finished or never started,
// in a process that did not see that step.
//
// Creating, growing and snapshotting volumes are further optional interfaces, such as [Provisioner];
// [Capabilities] tells which a plugin has. Package volumetest checks a plugin against this contract.
//
// An error says how far a step got. A plain error means that it may have happened, so the
// caller owes its inverse. [Refuse] and [Postpone] mark a step that certainly did nothing.
package volume
