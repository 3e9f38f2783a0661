package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

const selectByLabel = "only those with the label `KEY[=VALUE]`; may be repeated, and all must hold"

func (a *app) list() *cobra.Command {
	var req node.ListRequest
	var retained bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the volumes that were created or adopted here",
		Example: `  volkit ls
  volkit ls --label team=web --label backup -o json
  volkit ls --retained`,
		Args: takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !retained {
				return perform(a, cmd, (*node.Client).List, req, a.printVolumes)
			}
			if len(req.Labels) > 0 {
				return usagef("say either --label or --retained")
			}
			kept, err := ask(a, cmd, (*node.Client).Retained)
			if err != nil {
				return err
			}
			return show(a, kept, func() { a.printRetained(kept) })
		},
	}
	cmd.Flags().StringArrayVar(&req.Labels, "label", nil, selectByLabel)
	cmd.Flags().BoolVar(&retained, "retained", false, "list instead what was deleted and kept its data")
	_ = cmd.RegisterFlagCompletionFunc("label", a.suggest(volumeLabels))
	return cmd
}

func (a *app) listSnapshots() *cobra.Command {
	var req node.ListSnapshotsRequest
	cmd := &cobra.Command{
		Use:     "ls [VOLUME]",
		Short:   "List the snapshots and groups, or those of one volume, oldest first",
		Example: "  volkit snapshot ls data",
		Args:    takes(0, 1), ValidArgsFunction: a.complete(volumes),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				req.Volume = args[0]
			}
			return perform(a, cmd, (*node.Client).ListSnapshots, req, a.printSnapshots)
		},
	}
	cmd.Flags().StringArrayVar(&req.Labels, "label", nil, selectByLabel)
	return cmd
}

func (a *app) printVolumes(entries []node.Entry) {
	rows := [][]string{{"VOLUME", "CLASS", "SIZE", "USED", "STATE", "HOLDERS", "AGE", "LABELS"}}
	for _, e := range entries {
		rows = append(rows, []string{
			e.Name, e.Class, size(e.Size), used(e.Used), string(e.State), joined(holderTexts(e)), age(e.Created), joined(labelTexts(e.Labels)),
		})
	}
	a.out.table(rows)
}

func (a *app) printSnapshots(entries []node.SnapshotEntry) {
	rows := [][]string{{"SNAPSHOT", "SOURCE", "SIZE", "USED", "STATE", "AGE", "LABELS"}}
	for _, e := range entries {
		var sources []string
		if e.Source != "" {
			sources = append(sources, e.Source)
		}
		for _, member := range e.Members {
			sources = append(sources, member.Source)
		}
		rows = append(rows, []string{
			e.Name, joined(sources), size(e.Size), used(e.Used), string(e.State), age(e.Created), joined(labelTexts(e.Labels)),
		})
	}
	a.out.table(rows)
}

func (a *app) printRetained(entries []manager.Retained) {
	rows := [][]string{{"WAS", "KIND", "CLASS", "DRIVER", "HANDLE", "SIZE", "DELETED", "REASON"}}
	for _, e := range entries {
		rows = append(rows, []string{e.Name, string(e.Kind), e.Class, e.Driver, e.Handle, size(e.Size), age(&e.Deleted) + " ago", e.Reason})
	}
	a.out.table(rows)
}

// none fills a cell that has nothing to show.
const none = "-"

func joined(texts []string) string {
	if len(texts) == 0 {
		return none
	}
	return strings.Join(texts, ", ")
}

func holderTexts(e node.Entry) []string {
	marks := map[manager.Holder]string{}
	for _, h := range e.Forks {
		marks[h] = " (fork)"
	}
	var texts []string
	for _, h := range e.Holders {
		texts = append(texts, h.String()+marks[h])
	}
	return texts
}

func used(bytes *int64) string {
	if bytes == nil {
		return none
	}
	return size(*bytes)
}

// age writes the time since then, in the largest unit of which two have passed.
func age(then *time.Time) string {
	if then == nil {
		return none
	}
	const day = 24 * time.Hour
	passed := max(time.Since(*then), 0)
	switch {
	case passed >= 2*day:
		return fmt.Sprintf("%dd", passed/day)
	case passed >= 2*time.Hour:
		return fmt.Sprintf("%dh", passed/time.Hour)
	case passed >= 2*time.Minute:
		return fmt.Sprintf("%dm", passed/time.Minute)
	}
	return fmt.Sprintf("%ds", passed/time.Second)
}
