package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// sizeFlag reads a size as Kubernetes does.
type sizeFlag struct {
	bytes *int64
	text  string
}

func (*sizeFlag) Type() string   { return "SIZE" }
func (*sizeFlag) String() string { return "" }

func (f *sizeFlag) Set(text string) (err error) {
	f.text = strings.TrimSpace(text)
	*f.bytes, err = quantity.Parse(text)
	return err
}

// lacksUnit reports whether the size is a bare number too small to be meant as bytes.
func (f *sizeFlag) lacksUnit() bool {
	return *f.bytes < 1<<20 && f.text == strconv.FormatInt(*f.bytes, 10)
}

var accessModes = []string{"ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"}

func (a *app) create() *cobra.Command {
	req := node.CreateRequest{Labelled: &node.Labelled{}}
	cmd := &cobra.Command{
		Use:   "create (VOLUME --size SIZE | CLAIM -f FILE)",
		Short: "Make a volume: empty, from a snapshot, or as a clone",
		Long: `Make a volume: empty, from a snapshot, or as a clone.

A PersistentVolumeClaim of that name in the -f files gives whatever the flags do not.`,
		Example: `  volkit create data --size 1Gi
  volkit create disk --size 10Gi --block --class fast -f classes.yaml
  volkit create copy --from-snapshot nightly
  volkit create scratch --from-volume data --for job-7 --label team=web
  volkit create my-claim -f storageclass.yaml -f pvc.yaml`,
		Args: takes(1, 1), ValidArgsFunction: a.complete(unboundClaims), Annotations: changing(),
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
			if errors.Is(err, node.ErrNeedsSize) { // only the node knows every claim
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
	flags.Var(&sizeFlag{bytes: &req.Size}, "size", "the least size, such as 500Mi or 1Gi (default that of the claim, else of the source)")
	flags.BoolVar(&req.Block, "block", false, "make a raw block device instead of a filesystem (default as the claim, else the source)")
	flags.TextVar(&req.AccessMode, "access-mode", req.AccessMode, "`MODE`: "+strings.Join(accessModes, ", "))
	flags.StringVar(&req.FromSnapshot, "from-snapshot", "", "restore this `SNAPSHOT`, or a member of a group, such as nightly/0")
	flags.StringVar(&req.FromVolume, "from-volume", "", "clone this `VOLUME`")
	flags.StringVar(&req.Workload, "for", "", "delete it when this `WORKLOAD` is released as a whole, or pruned")
	addLabelFlag(cmd, &req.Labels)
	for flag, names := range map[string]lister{"class": classNames, "access-mode": fixed(accessModes), "from-snapshot": restorable, "from-volume": volumes, "for": workloads} {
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
		Args: takes(1, 1), ValidArgsFunction: a.complete(volumes), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			return perform(a, cmd, (*node.Client).Expand, req, func(grown manager.Expansion) {
				later := ""
				if grown.Pending {
					later = "; its filesystem follows when it is next mounted"
				}
				a.out.linef("volume %s has %s%s", req.Volume, size(grown.Size), later)
			})
		},
	}
	cmd.Flags().Var(&sizeFlag{bytes: &req.Size}, "size", "the new size, such as 2Gi")
	_ = cmd.MarkFlagRequired("size")
	return cmd
}

const forceDelete = "forget it even if the driver fails to delete it"

func (a *app) remove() *cobra.Command {
	var req node.DeleteRequest
	cmd := &cobra.Command{
		Use: "delete VOLUME", Short: "Delete a volume that nobody holds, under its class's reclaim policy", Example: "  volkit delete data",
		Args: takes(1, 1), ValidArgsFunction: a.complete(volumes), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			r, err := ask(a, cmd, with((*node.Client).Delete, req))
			err = a.removed(r, err, "volume "+req.Name, "deleted")
			if err == nil && r.Kept.Handle != "" && r.Hint != "" {
				a.err.linef("To take it back, with any -f file that defines its class: %s", r.Hint)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, forceDelete)
	return cmd
}

func (a *app) modify() *cobra.Command {
	var req node.ModifyRequest
	cmd := &cobra.Command{
		Use:     "modify VOLUME --attributes-class CLASS",
		Short:   "Give a volume the parameters of a VolumeAttributesClass",
		Example: "  volkit modify data --attributes-class gold -f classes.yaml",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(volumes),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			return perform(a, cmd, (*node.Client).Modify, req, func(done node.Modification) {
				a.out.linef("volume %s has the attributes of class %s", done.Volume, done.AttributesClass)
			})
		},
	}
	cmd.Flags().StringVar(&req.AttributesClass, "attributes-class", "", "the `CLASS` whose parameters to apply")
	_ = cmd.MarkFlagRequired("attributes-class")
	_ = cmd.RegisterFlagCompletionFunc("attributes-class", a.suggest(attributesClasses))
	return cmd
}
