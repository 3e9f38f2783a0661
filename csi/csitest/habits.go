package csitest

import (
	"fmt"
	"slices"
)

// Habit is a way in which a driver misbehaves. What a careful caller does about one, such as
// repeating an unpublish or clearing a mount itself, is no breach.
type Habit string

// Habits of real drivers. Each one's value is its name.
const (
	// BindsBareStaging publishes the empty staging directory when nothing is mounted there, and says OK.
	// Publishing after a reboot without a new stage is still a breach.
	BindsBareStaging Habit = "BindsBareStaging"
	// LateStage never answers ABORTED: unstage says OK while a held or timed-out stage still runs, and
	// the mount appears afterwards, its directory made anew. The same goes for unpublish and publish.
	LateStage Habit = "LateStage"
	// StacksMounts never answers ABORTED. Each publish adds a layer, and each unpublish removes one.
	StacksMounts Habit = "StacksMounts"
	// IgnoresReadOnly leaves every target writable, though a block target's mount shows "ro".
	// Publishing again as read-only says OK and changes nothing.
	IgnoresReadOnly Habit = "IgnoresReadOnly"
	// LeavesMount says OK to an unpublish and leaves the mount.
	LeavesMount Habit = "LeavesMount"
	// LeavesStaging says OK to an unstage and leaves the mount.
	LeavesStaging Habit = "LeavesStaging"
	// UnguardedTeardown unstages and deletes a volume that is in use. Asking for that is still a breach.
	UnguardedTeardown Habit = "UnguardedTeardown"
	// DeadServer mounts a FUSE-like filesystem in place of the volume's data: see [Driver.Server]. Once that
	// is killed, stage and publish say OK and heal nothing, until after unpublish and unstage.
	DeadServer Habit = "DeadServer"
	// CountsPublishes counts a publish again when its mount had gone, as after a reboot.
	// Unstage fails with "still published" until there have been as many unpublishes.
	CountsPublishes Habit = "CountsPublishes"
	// StagesNothing mounts nothing at the staging path. Targets work.
	StagesNothing Habit = "StagesNothing"
	// SymlinkTarget makes the target a symlink to the data, which is writable whatever was asked.
	SymlinkTarget Habit = "SymlinkTarget"
	// MountsNothing mounts nothing at all. The target is a plain directory.
	MountsNothing Habit = "MountsNothing"
	// RemovesStaging deletes the staging directory on unstage.
	RemovesStaging Habit = "RemovesStaging"
	// LeavesTarget unmounts the target and does not delete it.
	LeavesTarget Habit = "LeavesTarget"
	// UnknownTargetFails answers INTERNAL to an unpublish of a path never published.
	UnknownTargetFails Habit = "UnknownTargetFails"
	// BlockAsDirectory answers a request for a block device with a mounted directory.
	BlockAsDirectory Habit = "BlockAsDirectory"
	// NeedsSharedRoot fails a repeated stage, and an unstage, unless the staging directory is on a
	// shared mount. On the fake machine none is.
	NeedsSharedRoot Habit = "NeedsSharedRoot"
	// NotFoundWhenGone answers NOT_FOUND to an unpublish, unstage or detach with nothing to undo.
	NotFoundWhenGone Habit = "NotFoundWhenGone"
	// BusyAsInternal answers INTERNAL, with the bare text of EBUSY, both for a mount in use and in place of ABORTED.
	BusyAsInternal Habit = "BusyAsInternal"
	// RecreateGrows grows a volume that is created again with a larger size, in place of ALREADY_EXISTS.
	RecreateGrows Habit = "RecreateGrows"
	// RecreateKeepsSize says OK to that, with the old, smaller size.
	RecreateKeepsSize Habit = "RecreateKeepsSize"
	// OddCapabilities lists each capability twice, among empty, retired and unknown ones, and leaves Probe's ready unset.
	OddCapabilities Habit = "OddCapabilities"
	// ConfirmsAnything confirms whatever ValidateVolumeCapabilities is asked.
	ConfirmsAnything Habit = "ConfirmsAnything"
	// ConfirmsNothing confirms nothing, not even what works.
	ConfirmsNothing Habit = "ConfirmsNothing"
	// AlwaysAbnormal reports healthy volumes as abnormal, in whichever form of health is advertised.
	AlwaysAbnormal Habit = "AlwaysAbnormal"
	// ShortStrings refuses paths and context values of over 128 bytes with INVALID_ARGUMENT.
	ShortStrings Habit = "ShortStrings"
	// LongHandles issues volume, snapshot and group ids of over 128 bytes.
	LongHandles Habit = "LongHandles"
	// FillsTemplates keeps a new volume's data in the directory that its "subDir" parameter names, with
	// ${pvc.metadata.name}, ${pvc.metadata.namespace} and ${pv.metadata.name} filled in from the create
	// metadata. Without that, volumes share a directory, and deleting one erases the others.
	FillsTemplates Habit = "FillsTemplates"
	// RespellsSource names a snapshot's source by its handle with "respelt:" in front.
	RespellsSource Habit = "RespellsSource"
	// OmitsMember leaves the last member out of a group snapshot's reply.
	OmitsMember Habit = "OmitsMember"
	// RepeatsMember lists the last member of a group snapshot twice.
	RepeatsMember Habit = "RepeatsMember"
	// SmallSnapshots gives a snapshot the size of its content, taken as 12 KiB, and restores it into any volume that large.
	SmallSnapshots Habit = "SmallSnapshots"
	// DetachNotFound answers NOT_FOUND to every detach, and leaves the volume attached.
	DetachNotFound Habit = "DetachNotFound"
)

// Lies, which only trying a feature exposes.
const (
	// RestoresEmpty makes an empty volume from a snapshot.
	RestoresEmpty Habit = "RestoresEmpty"
	// ClonesEmpty makes an empty clone.
	ClonesEmpty Habit = "ClonesEmpty"
	// OmitsContentSource leaves content_source out of its replies.
	OmitsContentSource Habit = "OmitsContentSource"
	// FakeExpansion answers an expansion with the size asked for, and changes nothing.
	FakeExpansion Habit = "FakeExpansion"
	// LosesWrites empties a volume on unstage or, if the driver does not stage, on the last unpublish.
	LosesWrites Habit = "LosesWrites"
	// UnsharedTargets gives each target a copy of the volume, so that none sees another's writes.
	UnsharedTargets Habit = "UnsharedTargets"
	// ZeroCapacity gives a size of 0 when it creates, lists or expands a volume.
	ZeroCapacity Habit = "ZeroCapacity"
)

// Habits returns every habit, the lies included.
func Habits() []Habit {
	return []Habit{
		BindsBareStaging, LateStage, StacksMounts, IgnoresReadOnly, LeavesMount, LeavesStaging, UnguardedTeardown,
		DeadServer, CountsPublishes, StagesNothing, SymlinkTarget, MountsNothing, RemovesStaging, LeavesTarget,
		UnknownTargetFails, BlockAsDirectory, NeedsSharedRoot, NotFoundWhenGone, BusyAsInternal, RecreateGrows,
		RecreateKeepsSize, OddCapabilities, ConfirmsAnything, ConfirmsNothing, AlwaysAbnormal, ShortStrings, LongHandles,
		FillsTemplates, RespellsSource, OmitsMember, RepeatsMember, SmallSnapshots, DetachNotFound,
		RestoresEmpty, ClonesEmpty, OmitsContentSource, FakeExpansion, LosesWrites, UnsharedTargets, ZeroCapacity,
	}
}

func checkHabits(habits []Habit) error {
	for _, habit := range habits {
		if !slices.Contains(Habits(), habit) {
			return fmt.Errorf("csitest: there is no habit %q: choose among %v", habit, Habits())
		}
	}
	return nil
}

// has says whether the driver has one of the habits.
func (c *Config) has(habits ...Habit) bool {
	return slices.ContainsFunc(habits, func(h Habit) bool { return slices.Contains(c.Habits, h) })
}
