package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// sizeFlag reads a size as Kubernetes does.
type sizeFlag struct{ bytes *int64 }

func (sizeFlag) Type() string   { return "SIZE" }
func (sizeFlag) String() string { return "" }

func (f sizeFlag) Set(text string) (err error) {
	*f.bytes, err = quantity.Parse(text)
	return err
}

func (a *app) create() *cobra.Command {
	var req node.CreateRequest
	cmd := &cobra.Command{
		Use:   "create (VOLUME --size SIZE | CLAIM -f FILE)",
		Short: "Make a volume: empty, from a snapshot, or as a clone",
		Long: `Make a volume: empty, from a snapshot, or as a clone.

A PersistentVolumeClaim of that name in the -f files gives whatever the flags do not.`,
		Example: `  volkit create data --size 1Gi
  volkit create disk --size 10Gi --block --class fast -f classes.yaml
  volkit create copy --from-snapshot nightly
  volkit create my-claim -f storageclass.yaml -f pvc.yaml`,
		Args: takes(1, 1), ValidArgsFunction: a.complete(unboundClaims), Annotations: changing,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			req.Filesystem = cmd.Flags().Changed("block") && !req.Block
			req.ReadWriteOnce = cmd.Flags().Changed("access-mode") && req.AccessMode == volume.ReadWriteOnce
			if req.FromSnapshot != "" && req.FromVolume != "" {
				return usagef("say either --from-snapshot or --from-volume")
			}
			needsClaim := req.Size == 0 && req.FromSnapshot == "" && req.FromVolume == ""
			if needsClaim && !a.mayHaveFiles() {
				return usagef("a new volume needs a size, such as --size 1Gi, or a claim in a -f file")
			}
			made, err := ask(a, cmd, with((*node.Client).Create, req))
			if err != nil && needsClaim && strings.Contains(err.Error(), "needs a size") { // only the node knows every claim
				return usagef("%v; give one, such as --size 1Gi", err)
			}
			if err != nil {
				return err
			}
			return show(a, made, func() { a.out.linef("volume %s created: %s, class %s", made.Name, size(made.Size), made.Class) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Class, "class", "", "the storage `CLASS` (default that of the claim, else of the source, else the default class)")
	flags.Var(sizeFlag{&req.Size}, "size", "the least size, such as 500Mi or 1Gi (default that of the claim, else of the source)")
	flags.BoolVar(&req.Block, "block", false, "make a raw block device instead of a filesystem (default as the claim, else the source)")
	modes := []string{"ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"}
	flags.TextVar(&req.AccessMode, "access-mode", req.AccessMode, "`MODE`: "+strings.Join(modes, ", "))
	flags.StringVar(&req.FromSnapshot, "from-snapshot", "", "restore this `SNAPSHOT`")
	flags.StringVar(&req.FromVolume, "from-volume", "", "clone this `VOLUME`")
	for flag, names := range map[string]lister{"class": classNames, "access-mode": fixed(modes), "from-snapshot": snapshots, "from-volume": volumes} {
		_ = cmd.RegisterFlagCompletionFunc(flag, a.suggest(names))
	}
	return cmd
}

// mayHaveFiles reports whether there are manifests, or an agent that may have its own.
func (a *app) mayHaveFiles() bool {
	_, err := os.Stat(filepath.Join(a.root, "agent.sock"))
	return len(a.file) > 0 || err == nil
}

func (a *app) expand() *cobra.Command {
	var req node.ExpandRequest
	cmd := &cobra.Command{
		Use: "expand VOLUME --size SIZE", Short: "Grow a volume", Example: "  volkit expand data --size 2Gi",
		Args: takes(1, 1), ValidArgsFunction: a.complete(volumes), Annotations: changing,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			grown, err := ask(a, cmd, with((*node.Client).Expand, req))
			if err != nil {
				return err
			}
			return show(a, grown, func() {
				later := ""
				if grown.Pending {
					later = "; its filesystem follows when it is next mounted"
				}
				a.out.linef("volume %s has %s%s", req.Volume, size(grown.Size), later)
			})
		},
	}
	cmd.Flags().Var(sizeFlag{&req.Size}, "size", "the new size, such as 2Gi")
	_ = cmd.MarkFlagRequired("size")
	return cmd
}

const forceDelete = "forget it even if the driver fails to delete it"

func (a *app) remove() *cobra.Command {
	var req node.DeleteRequest
	cmd := &cobra.Command{
		Use: "delete VOLUME", Short: "Delete a volume that nobody holds, under its class's reclaim policy", Example: "  volkit delete data",
		Args: takes(1, 1), ValidArgsFunction: a.complete(volumes), Annotations: changing,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			r, err := ask(a, cmd, with((*node.Client).Delete, req))
			return a.removed(r, err, "volume "+req.Name, "deleted")
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, forceDelete)
	return cmd
}

func (a *app) snapshot() *cobra.Command {
	var take node.SnapshotRequest
	create := &cobra.Command{
		Use: "create VOLUME SNAPSHOT", Short: "Take a snapshot, and wait until it can be restored", Example: "  volkit snapshot create data nightly",
		Args: takes(2, 2), ValidArgsFunction: a.complete(volumes), Annotations: changing,
		RunE: func(cmd *cobra.Command, args []string) error {
			take.Volume, take.Snapshot = args[0], args[1]
			made, err := ask(a, cmd, with((*node.Client).CreateSnapshot, take))
			if err != nil {
				return err
			}
			return show(a, made, func() { a.out.linef("snapshot %s created", made.Name) })
		},
	}
	create.Flags().StringVar(&take.Class, "class", "", "the snapshot `CLASS`, if not the driver's default")

	var drop node.DeleteRequest
	remove := &cobra.Command{
		Use: "delete SNAPSHOT", Short: "Delete a snapshot, under its class's deletion policy", Example: "  volkit snapshot delete nightly",
		Args: takes(1, 1), ValidArgsFunction: a.complete(snapshots), Annotations: changing,
		RunE: func(cmd *cobra.Command, args []string) error {
			drop.Name = args[0]
			r, err := ask(a, cmd, with((*node.Client).DeleteSnapshot, drop))
			return a.removed(r, err, "snapshot "+drop.Name, "deleted")
		},
	}
	remove.Flags().BoolVar(&drop.Force, "force", false, forceDelete)

	cmd := &cobra.Command{
		Use: "snapshot", Short: "Take or delete a snapshot", Example: create.Example + "\n" + remove.Example,
		RunE: func(*cobra.Command, []string) error {
			return usagef(`say "snapshot create" or "snapshot delete"; "status" lists the snapshots`)
		},
	}
	cmd.AddCommand(create, remove)
	return cmd
}
