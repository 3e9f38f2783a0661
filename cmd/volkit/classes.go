package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/node"
)

func (a *app) classes() *cobra.Command {
	return &cobra.Command{
		Use:   "classes [CLASS]",
		Short: "Show what each storage class can do, or one with the reasons",
		Example: `  volkit classes
  volkit --csi /run/ebs/csi.sock -f classes.yaml classes fast`,
		Args: takes(0, 1), ValidArgsFunction: a.complete(classNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			tables, err := ask(a, cmd, with((*node.Client).Classes, append(args, "")[0]))
			if err != nil {
				return err
			}
			a.warnOfSilence(cmd.Context())
			return show(a, tables, func() {
				if len(args) == 0 {
					a.matrix(tables)
					return
				}
				rows := [][]string{{"FEATURE", "ANSWER", "REASON"}}
				for _, f := range capability.Features() {
					rows = append(rows, []string{string(f), string(tables[0].Features[f].Verdict), tables[0].Features[f].Reason})
				}
				a.out.linef("Class %s, on %s", title(tables[0]), tables[0].Provisioner)
				a.out.linef("")
				a.out.table(rows)
			})
		},
	}
}

// warnOfSilence explains a driver that is missing from the classes, since it could not be asked its name.
func (a *app) warnOfSilence(ctx context.Context) {
	for _, arg := range a.csi {
		if name, endpoint, _ := splitEndpoint(arg); name == "" {
			if conn, err := socket.Dial(ctx, strings.TrimPrefix(endpoint, "unix://")); err == nil {
				_ = conn.Close()
			} else {
				a.err.linef("volkit: nothing answers at %s: check the path, or start the driver", endpoint)
			}
		}
	}
}

func title(t capability.Table) string {
	if t.Default {
		return t.Name + " (default)"
	}
	return t.Name
}

const matrixWidth = 100

// matrix has a row for each feature and a column for each class, in as many blocks as the width takes.
func (a *app) matrix(tables []capability.Table) {
	features := capability.Features()
	margin := columns(string(slices.MaxFunc(features, func(a, b capability.Feature) int { return len(a) - len(b) })))
	for len(tables) > 0 {
		rows := [][]string{{"FEATURE"}}
		for _, f := range features {
			rows = append(rows, []string{string(f)})
		}
		for used := margin; len(tables) > 0; tables = tables[1:] {
			heading := shorten(clean(title(tables[0])), matrixWidth-margin-gap)
			if used += gap + max(columns(heading), len(capability.Unknown)); used > matrixWidth {
				break
			}
			rows[0] = append(rows[0], heading)
			for i, f := range features {
				rows[i+1] = append(rows[i+1], string(tables[0].Features[f].Verdict))
			}
		}
		if a.out.table(rows); len(tables) > 0 {
			a.out.linef("")
		}
	}
}

// shorten cuts the middle out of a text that is wider than limit.
func shorten(text string, limit int) string {
	runes := []rune(text)
	for keep := min(len(runes), limit) / 2; columns(text) > limit; keep-- {
		text = string(runes[:keep]) + "…" + string(runes[len(runes)-keep:])
	}
	return text
}

func (a *app) can() *cobra.Command {
	var features []string
	for _, f := range capability.Features() {
		features = append(features, string(f))
	}
	return &cobra.Command{
		Use: "can CLASS FEATURE", Short: "Ask whether a class offers a feature: exit 0 for yes, 1 for no, 3 for unknown",
		Example: "  volkit can image snapshot && volkit snapshot create data nightly",
		Args:    takes(2, 2), ValidArgsFunction: a.complete(classNames, fixed(features)),
		RunE: func(cmd *cobra.Command, args []string) error {
			f, err := capability.ParseFeature(args[1])
			if err != nil {
				return usageError{err}
			}
			answer, err := ask(a, cmd, func(c *node.Client, ctx context.Context) (capability.Answer, error) { return c.Can(ctx, args[0], f) })
			if err == nil {
				err = show(a, answer, func() { a.out.linef("%s", answer) })
			}
			switch {
			case err != nil || answer.Verdict == capability.Yes:
				return err
			case answer.Verdict == capability.No:
				return statusError(exitFailed)
			}
			return statusError(exitUnknown)
		},
	}
}

func (a *app) capacity() *cobra.Command {
	return &cobra.Command{
		Use:     "capacity [CLASS]",
		Short:   "Show how much room a class has for new volumes on this node",
		Example: "  volkit capacity\n  volkit capacity fast -f classes.yaml -o json",
		Args:    takes(0, 1), ValidArgsFunction: a.complete(classNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			var req node.CapacityRequest
			if len(args) > 0 {
				req.Class = args[0]
			}
			return perform(a, cmd, (*node.Client).Capacity, req, func(room node.Capacity) {
				a.out.linef("class %s has %s available", room.Class, size(room.Available))
			})
		},
	}
}

func (a *app) verify() *cobra.Command {
	var req node.VerifyRequest
	cmd := &cobra.Command{
		Use:   "verify CLASS",
		Short: "Try each feature of a class on scratch volumes, and show claimed beside observed",
		Long: `Try each feature of a class on scratch volumes, and show what was claimed beside what was observed.
It touches no other volume, and deletes its own also when interrupted. It exits 1 if a claim was false.
It tries ReadOnlyMany and ReadWriteMany only as far as one node can, and cannot prove durability.`,
		Example: `  volkit verify image
  volkit --csi /run/ebs/csi.sock -f classes.yaml verify fast --timeout 20m`,
		Args: takes(1, 1), ValidArgsFunction: a.complete(classNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Class = args[0]
			trials, err := ask(a, cmd, with((*node.Client).Verify, req))
			if len(trials) == 0 {
				return err
			}
			rows := [][]string{{"FEATURE", "CLAIMED", "OBSERVED", "RESULT", "DETAIL"}}
			for _, t := range trials {
				result := "-"
				if t.Failed {
					result = "FAILED"
				} else if t.Observed == capability.Yes {
					result = "ok"
				}
				rows = append(rows, []string{t.Name, string(t.Claimed), string(t.Observed), result, t.Detail})
			}
			return conclude(a, trials, func() { a.out.table(rows) }, err, slices.ContainsFunc(trials, func(t node.Trial) bool { return t.Failed }))
		},
	}
	cmd.Flags().Var(&sizeFlag{bytes: &req.Size}, "size", "of the scratch volumes (default 1Gi, or what the class has room for)")
	return cmd
}

// conclude shows a result that is worth seeing even with an error, or with bad news in it.
func conclude[Res any](a *app, res Res, text func(), err error, bad bool) error {
	if showErr := show(a, res, text); err == nil {
		err = showErr
	}
	if err == nil && bad {
		return statusError(exitFailed)
	}
	return err
}
