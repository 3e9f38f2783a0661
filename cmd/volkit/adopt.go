package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

func (a *app) adopt() *cobra.Command {
	var req node.AdoptRequest
	cmd := &cobra.Command{
		Use:   "adopt VOLUME --class CLASS --handle HANDLE",
		Short: "Take in a volume that was retained, or made elsewhere",
		Long: `Take in a volume that was retained, or made elsewhere. "ls --retained" shows the handles of the first kind.

From then on it is like one made by "create": "delete" deletes its data, unless its class says Retain.`,
		Example: "  volkit adopt data --class keep --handle vol-0a1b2c -f classes.yaml",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(unboundClaims),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			return perform(a, cmd, (*node.Client).Adopt, req, func(adopted manager.Asset) {
				a.out.linef("volume %s adopted: %s, class %s", adopted.Name, size(adopted.Size), adopted.Class)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Class, "class", "", "the storage `CLASS`, which gives its driver, secrets and reclaim policy")
	flags.StringVar(&req.Handle, "handle", "", "the driver's `HANDLE` for it")
	flags.Var(&sizeFlag{bytes: &req.Size}, "size", "its size, where the driver cannot tell")
	flags.BoolVar(&req.Block, "block", false, "it is a raw block device")
	flags.TextVar(&req.AccessMode, "access-mode", req.AccessMode, "`MODE`: "+strings.Join(accessModes, ", "))
	flags.Var(pairsFlag{&req.Attributes}, "attribute", "a volume attribute that the driver needs to mount it; may be repeated")
	addLabelFlag(cmd, &req.Labels)
	_ = cmd.MarkFlagRequired("class")
	_ = cmd.MarkFlagRequired("handle")
	_ = cmd.RegisterFlagCompletionFunc("class", a.suggest(classNames))
	_ = cmd.RegisterFlagCompletionFunc("handle", a.suggest(retainedHandles))
	_ = cmd.RegisterFlagCompletionFunc("access-mode", a.suggest(fixed(accessModes)))
	return cmd
}

func (a *app) dismiss() *cobra.Command {
	var req node.DismissRequest
	cmd := &cobra.Command{
		Use:     "dismiss HANDLE",
		Short:   `Take a handle off the list of "ls --retained"; deletes no data`,
		Example: "  volkit dismiss vol-0a1b2c",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(retainedHandles),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Handle = args[0]
			r, err := ask(a, cmd, with((*node.Client).Dismiss, req))
			return a.removed(r, err, "retained handle "+req.Handle, "dismissed; its data stays")
		},
	}
	cmd.Flags().StringVar(&req.Driver, "driver", "", "its `DRIVER`, if several have that handle")
	return cmd
}
