package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

func (a *app) inspect() *cobra.Command {
	var req node.InspectRequest
	cmd := &cobra.Command{
		Use:     "inspect NAME",
		Short:   "Show all about one volume or, if no volume has the name, one snapshot",
		Example: "  volkit inspect data\n  volkit inspect nightly -o json",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(inspectable(&req.Snapshot)),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			return perform(a, cmd, (*node.Client).Inspect, req, a.printDetails)
		},
	}
	cmd.Flags().BoolVar(&req.Snapshot, "snapshot", false, "show the snapshot even if a volume has its name")
	return cmd
}

func (a *app) printDetails(d node.Details) {
	var rows [][]string
	add := func(title string, values ...string) {
		for _, value := range values {
			if value != "" {
				rows = append(rows, []string{title, value})
				title = ""
			}
		}
	}
	add("Name:", d.Name)
	add("Kind:", string(d.Kind))
	add("Namespace:", d.Namespace)
	add("State:", string(d.State))
	add("Error:", d.Error)
	add("Class:", d.Class)
	add("Driver:", d.Driver)
	add("Handle:", d.Handle)
	add("Size:", size(d.Size))
	add("Used:", used(d.Used))
	if d.Created != nil {
		add("Created:", d.Created.Format(time.RFC3339)+" ("+age(d.Created)+" ago)")
	}
	if d.Block {
		add("Volume mode:", "Block")
	}
	add("Filesystem:", d.FSType)
	if d.Kind == manager.KindVolume {
		add("Access mode:", d.AccessMode.String())
		add("Holders:", joined(holderTexts(d.Entry)))
	}
	add("Policy:", string(d.Policy))
	add("Deleted with:", d.Workload)
	add("Source:", d.Source)
	add("From snapshot:", d.FromSnapshot)
	add("From volume:", d.FromVolume)
	add("Labels:", labelTexts(d.Labels)...)
	a.out.table(rows)

	for _, entries := range [][]node.SnapshotEntry{d.Snapshots, d.Members} {
		if len(entries) > 0 {
			a.out.linef("")
			a.printSnapshots(entries)
		}
	}
}
