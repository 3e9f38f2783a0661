package main

import (
	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

func (a *app) rollback() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback VOLUME SNAPSHOT",
		Short: "Give a volume that nobody holds the content of one of its snapshots",
		Long: `Give a volume that nobody holds the content of one of its snapshots.

It keeps its name, labels, size and snapshots, and gets a new handle. Its present data is deleted under its class's reclaim policy.`,
		Example: "  volkit rollback data nightly",
		Args:    takes(2, 2), ValidArgsFunction: a.complete(createdVolumes, ownSnapshots), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req := node.RollbackRequest{Volume: args[0], Snapshot: args[1]}
			return perform(a, cmd, (*node.Client).Rollback, req, func(rolledBack manager.Asset) {
				a.out.linef("volume %s rolled back to %s", rolledBack.Name, req.Snapshot)
			})
		},
	}
}
