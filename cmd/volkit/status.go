package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/internal/aside"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show the volumes with their holders, and what to do about any in trouble",
		Example: "  volkit status\n  volkit status -o json",
		Args:    takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := ask(a, cmd, (*node.Client).Status)
			if err != nil {
				return err
			}
			return show(a, s, func() { a.printStatus(s) })
		},
	}
}

func nameOf(v manager.VolumeStatus) string { return cmp.Or(v.Name, v.Handle, "-") }

func (a *app) printStatus(s node.Status) {
	held := [][]string{{"VOLUME", "DRIVER", "USED", "HOLDER", "STATE", "PATH"}}
	made := [][]string{{"CREATED", "KIND", "CLASS", "SIZE", "STATE"}}
	var notes []string
	note := func(name, condition, cause, next string) {
		if next != "" {
			notes = append(notes, "", name+" "+condition, "  cause: "+cmp.Or(cause, "it is under way, or was cut short"), "  next:  "+next)
		}
	}
	for _, v := range s.Volumes {
		row := []string{nameOf(v.VolumeStatus), v.Driver, "-"}
		if u := v.Stats; u != nil && slices.ContainsFunc(v.Holders, func(h manager.HolderStatus) bool { return h.Block }) {
			row[2] = "- of " + size(u.Bytes.Total)
		} else if u != nil {
			row[2] = size(u.Bytes.Used) + " of " + size(u.Bytes.Total)
		}
		if len(v.Holders) == 0 {
			held = append(held, append(row, "-", string(v.State), "-"))
		}
		for _, h := range v.Holders {
			holder := h.Workload + "/" + h.Name
			if h.ReadOnly {
				holder += " (ro)"
			}
			if h.Overlay {
				holder += " (fork)"
			}
			state := string(h.State)
			if v.Health != nil && h.State == manager.StateReady {
				state += " (abnormal)"
			}
			held = append(held, slices.Concat(row, []string{holder, state, h.Path}))
		}
		note(row[0], v.Condition(), v.Error, v.Remedy())
		if v.Health != nil {
			notes = append(notes, "", row[0]+" is mounted, but its driver calls it abnormal: "+cmp.Or(v.Health.Message, "it gives no reason"))
		}
	}
	for _, m := range s.Assets {
		made = append(made, []string{m.Name, string(m.Kind), m.Class, size(m.Size), string(m.State)})
		note(m.Name, m.Condition(), m.Error, m.Remedy())
	}
	for _, path := range s.Leftovers {
		if aside.Is(path) {
			notes = append(notes, "", aside.Describe(path), "  next:  "+aside.Remedy)
		} else {
			notes = append(notes, "", "No record explains "+path+"; it is kept.")
		}
	}
	if len(held) > 1 {
		a.out.table(held)
	} else {
		a.out.linef("No volume is in use.")
	}
	if len(made) > 1 {
		a.out.linef("")
		a.out.table(made)
	}
	for _, line := range notes {
		a.out.linef("%s", line)
	}
}

func (a *app) reconcile() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reconcile", Short: "Repair lost mounts and finish what is owed; never ends a live holder",
		Example: "  volkit reconcile",
		Args:    takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.report(ask(a, cmd, (*node.Client).Reconcile)) },
	}
	cmd.Flags().BoolVar(&a.rebuild, "rebuild", false, "replace a damaged or lost state file, restoring created volumes and snapshots; then acquire each live holder again")
	return cmd
}

func (a *app) prune() *cobra.Command {
	var req node.PruneRequest
	var lists []string
	cmd := &cobra.Command{
		Use: "prune (--keep WORKLOAD,... | --all)", Short: "Release the volumes of every workload but those named",
		Example: "  volkit prune --keep web,db\n  volkit prune --all",
		Args:    takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A name that is kept in more readings than one releases nothing by mistake.
			for _, list := range lists {
				if strings.Trim(list, ", \t\r\n") == "" {
					return usagef("--keep names no workload: to release them all, say --all")
				}
				req.Keep = append(req.Keep, list)
				for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
					req.Keep = append(req.Keep, name, cmp.Or(strings.TrimSpace(name), name))
				}
			}
			if req.All == (len(lists) > 0) {
				return usagef("say either --keep with the workloads that are alive, or --all")
			}
			return a.report(ask(a, cmd, with((*node.Client).Prune, req)))
		},
	}
	cmd.Flags().StringArrayVar(&lists, "keep", nil, "the `WORKLOADS` that are alive, with commas between; may be repeated")
	cmd.Flags().BoolVar(&req.All, "all", false, "no workload is alive")
	_ = cmd.RegisterFlagCompletionFunc("keep", a.suggest(workloads))
	return cmd
}

func (a *app) report(r manager.Report, err error) error {
	var lines []string
	for _, h := range r.Repaired {
		lines = append(lines, fmt.Sprintf("holder %s repaired: restart it if it is running", h))
	}
	for _, h := range r.Released {
		lines = append(lines, fmt.Sprintf("holder %s released", h))
	}
	for _, name := range r.Deleted {
		lines = append(lines, fmt.Sprintf("volume %s deleted with its workload", name))
	}
	for _, work := range r.Finished {
		lines = append(lines, fmt.Sprintf("%s %s %s", work.Kind, work.Name, work.Outcome))
	}
	for _, v := range r.Remaining {
		lines = append(lines, fmt.Sprintf("volume %s %s", nameOf(v), node.VolumeStatus{VolumeStatus: v}.Condition()))
	}
	for _, m := range r.Unfinished {
		lines = append(lines, fmt.Sprintf("%s %s %s", m.Kind, m.Name, node.AssetStatus{Asset: m}.Condition()))
	}
	for _, path := range r.Leftovers {
		if aside.Is(path) {
			lines = append(lines, aside.Describe(path)+": "+aside.Remedy)
		} else {
			lines = append(lines, fmt.Sprintf("no record explains %s; it is kept", path))
		}
	}
	if len(lines) == 0 && err != nil {
		return err
	} else if len(lines) == 0 {
		lines = []string{"nothing to do"}
	}
	return conclude(a, r, func() {
		for _, line := range lines {
			a.out.linef("%s", line)
		}
	}, err, len(r.Remaining)+len(r.Unfinished) > 0)
}

func (a *app) doctor() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Check what usually goes wrong, and say how to mend it; changes nothing",
		Example: "  volkit doctor\n  volkit --csi /run/ebs/csi.sock doctor",
		Args:    takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, err := ask(a, cmd, (*node.Client).Doctor)
			if err != nil {
				return err
			}
			rows := [][]string{{"CHECK", "RESULT", "DETAIL"}}
			for _, f := range findings {
				if rows = append(rows, []string{f.Check, string(f.Level), f.Message}); f.Remedy != "" {
					rows = append(rows, []string{"", "", "to mend: " + f.Remedy})
				}
			}
			return conclude(a, findings, func() { a.out.table(rows) }, nil, slices.ContainsFunc(findings, func(f node.Finding) bool { return f.Level == node.LevelProblem }))
		},
	}
}
