// Package volumetest tests volume plugins, and the programs that call them, without root or Linux.
//
// # Testing a plugin
//
// [Run] is the conformance suite. Tell it how to make the plugin and a volume:
//
//	func TestConformance(t *testing.T) {
//		volumetest.Run(t, volumetest.Config{
//			New:  func(*testing.T, mounttest.Machine) volume.VolumePlugin { return myplugin.New() },
//			Spec: func(t *testing.T, m mounttest.Machine, p volume.VolumePlugin) *volume.Spec { ... },
//		})
//	}
//
// It finds the plugin's optional interfaces and traits, plays the caller, and holds the plugin to these rules:
//
//	identity     the name never changes, Init may be repeated, and only its own specs are claimed
//	lifecycle    a step that reports success has done its work
//	idempotence  a repeated step succeeds, keeps the data and adds no mount
//	undo         an inverse succeeds after a step that half finished or never started
//	retry        a step that failed can be repeated
//	restart      a new instance carries on where the old one stopped, also after a reboot
//	read-only    a read-only holder cannot write, however that was asked for
//	isolation    holders, and volumes, do not disturb each other
//	data         data outlives its holders, unless the volume is ephemeral: then it must not
//	context      a step returns when its context ends
//	clean-up     the inverses leave no mount and no target
//	no effect    an error that claims to have had no effect had none
//	secrecy      no secret reaches the host's logger or an error
//	spec         the spec is not changed
//	block        the target of a block volume is a block device
//
//	mount options   a spec's mount options are applied, or the spec is refused
//	missing volume  a volume that does not exist gives an error, unless the plugin creates on first use
//
// These hold unless volume.Capabilities answers no. The checks delete what they create.
//
//	create            each name gives one volume that is big enough, also in a new instance
//	name conflict     a name that is taken never passes for a larger volume, or a copy of something else
//	missing source    a clone or restore of something that does not exist fails
//	delete            the data goes, and a volume that does not exist counts as deleted
//	list              a list of volumes or snapshots shows what exists and matches, once each
//	expand            a volume grows, keeps its data and never shrinks; Stats, if any, shows it
//	online expansion  a plugin that answers yes to expand-online grows a volume in use
//	snapshot          each name gives one snapshot, and one that does not exist counts as deleted
//	copy              a restore or clone holds its source's data, and is independent of it
//	stats             the figures for a published volume can be true
//
// A failure names the rule, what happened and how to mend it. The suite makes steps fail by failing
// each of their calls to the Mounter in turn, so it sees nothing that a plugin does behind the
// Mounter's back. For tests of your own, [NewHost] gives a host to pass to Init.
//
// # Testing a caller
//
// [NewFake] gives a plugin that binds a directory per volume through the host's Mounter, be it the
// fake or the kernel's. It has the optional interfaces that its config asks for, and no others that
// add a step. Of mount options it heeds only "ro".
// [Fake.FailBefore], [Fake.FailHalfway], [Fake.FailAfter] and [Fake.Hold] change the next
// call of a method, and are built on [Fake.Intercept]. [Fake.Calls] and [Fake.Count] tell what arrived.
//
// The fake fails the test on a breach of the caller's duties: a step out of order, two calls at once
// on a volume, a missing path, attachment or directory, deleting a volume in use, or a call that
// volume.Capabilities answers no to. Order is judged by what the caller was told,
// so a MountDevice that took effect but answered with an error does not permit a SetUp.
// These are legal:
//
//   - repeating a step, and undoing one that failed or never ran;
//   - calling while an earlier call runs whose context has ended: the answer is volume.ErrPending;
//   - taking a step again after a reboot or a lost mount;
//   - unstaging or detaching when the mounts in the way have gone by themselves;
//   - passing an attachment that was made elsewhere;
//   - Init after Close, which keeps the state, and a new Fake that takes over another's mounts.
package volumetest
