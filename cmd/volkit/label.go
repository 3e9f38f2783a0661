package main

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// pairsFlag gathers KEY=VALUE, one for each use. pflag's own map flag would split a value at its commas.
type pairsFlag struct{ pairs *map[string]string }

func (pairsFlag) Type() string   { return "KEY=VALUE" }
func (pairsFlag) String() string { return "" }

func (f pairsFlag) Set(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return errors.New("write it as KEY=VALUE")
	}
	if *f.pairs == nil {
		*f.pairs = map[string]string{}
	}
	(*f.pairs)[key] = value
	return nil
}

func addLabelFlag(cmd *cobra.Command, labels *map[string]string) {
	cmd.Flags().Var(pairsFlag{labels}, "label", "give it this label; may be repeated")
}

// labelTexts returns each label as KEY=VALUE, in the order of the keys.
func labelTexts(labels map[string]string) []string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		texts = append(texts, key+"="+labels[key])
	}
	return texts
}

func (a *app) label() *cobra.Command {
	var req node.LabelRequest
	cmd := &cobra.Command{
		Use:     "label VOLUME (KEY=VALUE | KEY-)...",
		Short:   "Set or remove a volume's labels, also while it is held",
		Example: "  volkit label data team=web tier=gold\n  volkit label data tier-",
		Args:    takes(2, math.MaxInt), ValidArgsFunction: a.complete(volumesOrSnapshots(&req.Snapshot)),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			if err := readLabelChanges(&req, args[1:]); err != nil {
				return err
			}
			return perform(a, cmd, (*node.Client).Label, req, func(changed manager.Asset) {
				if len(changed.Labels) == 0 {
					a.out.linef("%s %s has no labels", changed.Kind, changed.Name)
				} else {
					a.out.linef("%s %s has the labels %s", changed.Kind, changed.Name, joined(labelTexts(changed.Labels)))
				}
			})
		},
	}
	cmd.Flags().BoolVar(&req.Snapshot, "snapshot", false, "label a snapshot instead of a volume")
	return cmd
}

// readLabelChanges fills in req. Of two changes to one key, the later counts.
func readLabelChanges(req *node.LabelRequest, changes []string) error {
	req.Set = map[string]string{}
	removed := map[string]bool{}
	for _, change := range changes {
		key, value, sets := strings.Cut(change, "=")
		removes := false
		if !sets {
			key, removes = strings.CutSuffix(change, "-")
		}
		switch {
		case key == "" || !sets && !removes:
			return usagef("write KEY=VALUE to set a label, or KEY- to remove one, not %.128q", change)
		case sets:
			req.Set[key] = value
			delete(removed, key)
		default:
			delete(req.Set, key)
			removed[key] = true
		}
	}
	req.Remove = slices.Sorted(maps.Keys(removed))
	return nil
}

func (a *app) rename() *cobra.Command {
	var req node.RenameRequest
	cmd := &cobra.Command{
		Use:     "rename OLD NEW",
		Short:   "Give a volume another name; its holders keep theirs, and their paths",
		Example: "  volkit rename data archive",
		Args:    takes(2, 2), ValidArgsFunction: a.complete(volumesOrSnapshots(&req.Snapshot)),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.From = args[0]
			req.To = args[1]
			return perform(a, cmd, (*node.Client).Rename, req, func(renamed manager.Asset) {
				a.out.linef("%s %s renamed to %s", renamed.Kind, req.From, renamed.Name)
			})
		},
	}
	cmd.Flags().BoolVar(&req.Snapshot, "snapshot", false, "rename a snapshot instead of a volume")
	return cmd
}
