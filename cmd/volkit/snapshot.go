package main

import (
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

func (a *app) snapshot() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Take, list, wait for or delete a snapshot of one volume or of a group",
		RunE: func(*cobra.Command, []string) error {
			return usagef(`say "snapshot create", "snapshot create-group", "snapshot ls", "snapshot wait" or "snapshot delete"`)
		},
	}
	cmd.AddCommand(a.createSnapshot(), a.createGroupSnapshot(), a.listSnapshots(), a.waitSnapshot(), a.deleteSnapshot())
	var examples []string
	for _, sub := range cmd.Commands() {
		examples = append(examples, sub.Example)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

func (a *app) createSnapshot() *cobra.Command {
	var timed node.RotateRequest
	cmd := &cobra.Command{
		Use:   "create VOLUME [SNAPSHOT | --keep N]",
		Short: "Take a snapshot, and wait until it can be restored",
		Long: `Take a snapshot, and wait until it can be restored.

Without SNAPSHOT it is named by the volume and the time. --keep then deletes the oldest so named, and never one that was named by hand.`,
		Example: `  volkit snapshot create data nightly
  volkit snapshot create data --keep 7`,
		Args: takes(1, 2), ValidArgsFunction: a.complete(volumes), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			timed.Volume = args[0]
			rotates := cmd.Flags().Changed("keep")
			switch {
			case rotates && len(args) == 2:
				return usagef("say either the snapshot's name or --keep, which names it by the time")
			case rotates && timed.Keep < 1:
				return usagef("--keep must be at least 1")
			case len(args) == 1:
				return a.rotate(cmd, timed)
			}
			req := node.SnapshotRequest{Volume: args[0], Snapshot: args[1], Class: timed.Class, Labelled: &node.Labelled{Labels: timed.Labels}}
			return perform(a, cmd, (*node.Client).CreateSnapshot, req, func(made manager.Asset) {
				a.out.linef("snapshot %s created", made.Name)
			})
		},
	}
	cmd.Flags().StringVar(&timed.Class, "class", "", "the snapshot `CLASS`, if not the driver's default")
	cmd.Flags().IntVar(&timed.Keep, "keep", 0, "leave `N` of the volume's snapshots that are named by their time")
	addLabelFlag(cmd, &timed.Labels)
	return cmd
}

// rotate reports the new snapshot even if an old one could not be deleted.
func (a *app) rotate(cmd *cobra.Command, req node.RotateRequest) error {
	rotation, err := ask(a, cmd, with((*node.Client).RotateSnapshots, req))
	if rotation.Name == "" {
		return err
	}
	return conclude(a, rotation, func() {
		a.out.linef("snapshot %s created", rotation.Name)
		for _, name := range rotation.Deleted {
			a.out.linef("snapshot %s deleted", name)
		}
	}, err, false)
}

func (a *app) createGroupSnapshot() *cobra.Command {
	var req node.GroupSnapshotRequest
	cmd := &cobra.Command{
		Use:   "create-group GROUP VOLUME...",
		Short: "Snapshot several volumes at one instant, and wait until they can be restored",
		Long: `Snapshot several volumes of one driver at one instant, and wait until they can be restored.

The members are GROUP/0, GROUP/1 and so on, in the order of the volumes. Restore one with "create --from-snapshot".`,
		Example: `  volkit snapshot create-group nightly data logs
  volkit create old-logs --from-snapshot nightly/1`,
		Args: takes(2, math.MaxInt), ValidArgsFunction: a.suggest(furtherVolumes), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Group = args[0]
			req.Volumes = args[1:]
			return perform(a, cmd, (*node.Client).CreateGroupSnapshot, req, func(group manager.Asset) {
				if group.State == manager.StateReady {
					a.out.linef("group snapshot %s created", group.Name)
				} else {
					a.out.linef(`group snapshot %s cut; "snapshot wait" waits until it can be restored`, group.Name)
				}
				for i, name := range req.Volumes {
					a.out.linef("  %s/%d is of volume %s", group.Name, i, name)
				}
			})
		},
	}
	cmd.Flags().StringVar(&req.Class, "class", "", "the group snapshot `CLASS`, if not the driver's default")
	cmd.Flags().BoolVar(&req.NoWait, "no-wait", false, "return once the snapshots are cut, so that writers can go on")
	addLabelFlag(cmd, &req.Labels)
	_ = cmd.RegisterFlagCompletionFunc("class", a.suggest(groupSnapshotClasses))
	return cmd
}

func (a *app) waitSnapshot() *cobra.Command {
	return &cobra.Command{
		Use:     "wait (SNAPSHOT | GROUP)",
		Short:   "Wait until a snapshot or a group can be restored",
		Example: "  volkit snapshot wait nightly --timeout 1h",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(snapshots),
		RunE: func(cmd *cobra.Command, args []string) error {
			req := node.WaitSnapshotRequest{Name: args[0]}
			return perform(a, cmd, (*node.Client).WaitSnapshot, req, func(ready manager.Asset) {
				a.out.linef("snapshot %s is ready", ready.Name)
			})
		},
	}
}

func (a *app) deleteSnapshot() *cobra.Command {
	var req node.DeleteRequest
	cmd := &cobra.Command{
		Use:     "delete (SNAPSHOT | GROUP)",
		Short:   "Delete a snapshot or a whole group, under its class's deletion policy",
		Example: "  volkit snapshot delete nightly",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(snapshots), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			r, err := ask(a, cmd, with((*node.Client).DeleteSnapshot, req))
			return a.removed(r, err, "snapshot "+req.Name, "deleted")
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, forceDelete)
	return cmd
}
