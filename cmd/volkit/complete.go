package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume/manifest"
)

// lister gives the names that a shell may offer, after the arguments so far. Where it fails there are none.
type lister func(ctx context.Context, cfg node.Config, args []string) []string

// complete takes one lister for each argument.
func (a *app) complete(listers ...lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(listers) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.suggest(listers[len(args)])(cmd, args, prefix)
	}
}

// completeThenFile takes a lister, which may be nil, for the first argument, and leaves the others to the shell.
func (a *app) completeThenFile(first lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) > 0:
			return nil, cobra.ShellCompDirectiveDefault
		case first == nil:
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.suggest(first)(cmd, args, prefix)
	}
}

func (a *app) suggest(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		a.stdin, a.csi, a.controllers = strings.NewReader(""), nil, nil // a half-typed line must not be remembered
		cfg, _ := a.config(ctx, zapcore.FatalLevel)
		names := slices.DeleteFunc(list(ctx, cfg, args), func(name string) bool { return !strings.HasPrefix(name, prefix) || clean(name) != name })
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func fixed(names []string) lister {
	return func(context.Context, node.Config, []string) []string { return slices.Clone(names) }
}

func classNames(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	tables, _ := node.NewClient(cfg).Classes(ctx, "")
	for _, t := range tables {
		names = append(names, t.Name)
	}
	return names
}

// peek asks about the root, unless that would create it.
func peek[Res any](ctx context.Context, cfg node.Config, call func(*node.Client, context.Context) (Res, error)) (res Res) {
	if _, err := os.Stat(cfg.Root); err == nil {
		cfg.Files = nil
		res, _ = call(node.NewClient(cfg), ctx)
	}
	return res
}

// look is for holders, since those of a volume in the files are not in the inventory.
func look(ctx context.Context, cfg node.Config) node.Status {
	return peek(ctx, cfg, (*node.Client).Status)
}

func volumeEntries(ctx context.Context, cfg node.Config) []node.Entry {
	return peek(ctx, cfg, with((*node.Client).List, node.ListRequest{NoUsage: true}))
}

// snapshotEntries returns the snapshots of a volume, or for "" all.
func snapshotEntries(ctx context.Context, cfg node.Config, of string) []node.SnapshotEntry {
	return peek(ctx, cfg, with((*node.Client).ListSnapshots, node.ListSnapshotsRequest{Volume: of, NoUsage: true}))
}

func createdVolumes(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	for _, e := range volumeEntries(ctx, cfg) {
		names = append(names, e.Name)
	}
	return names
}

func volumeLabels(ctx context.Context, cfg node.Config, _ []string) (texts []string) {
	for _, e := range volumeEntries(ctx, cfg) {
		texts = append(texts, labelTexts(e.Labels)...)
	}
	return texts
}

// snapshots lists the snapshots and the groups.
func snapshots(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	for _, e := range snapshotEntries(ctx, cfg, "") {
		names = append(names, e.Name)
	}
	return names
}

// ownSnapshots lists those of the volume that is the first argument.
func ownSnapshots(ctx context.Context, cfg node.Config, args []string) (names []string) {
	for _, e := range snapshotEntries(ctx, cfg, args[0]) {
		names = append(names, e.Name)
	}
	return names
}

// restorable lists the snapshots and the members of groups.
func restorable(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	for _, e := range snapshotEntries(ctx, cfg, "") {
		if e.Kind == manager.KindSnapshot {
			names = append(names, e.Name)
		}
		for _, member := range e.Members {
			names = append(names, member.Name)
		}
	}
	return names
}

// volumesOrSnapshots lists the created volumes, or the snapshots once the flag is set.
func volumesOrSnapshots(snapshotFlag *bool) lister {
	return func(ctx context.Context, cfg node.Config, args []string) []string {
		if *snapshotFlag {
			return snapshots(ctx, cfg, args)
		}
		return createdVolumes(ctx, cfg, args)
	}
}

// inspectable lists the snapshots and, until the flag is set, the created volumes.
func inspectable(snapshotFlag *bool) lister {
	return func(ctx context.Context, cfg node.Config, args []string) []string {
		names := snapshots(ctx, cfg, args)
		if *snapshotFlag {
			return names
		}
		return append(names, createdVolumes(ctx, cfg, args)...)
	}
}

func retainedHandles(ctx context.Context, cfg node.Config, _ []string) (handles []string) {
	for _, kept := range peek(ctx, cfg, (*node.Client).Retained) {
		handles = append(handles, kept.Handle)
	}
	return handles
}

func attributesClasses(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	set, err := manifest.ParseContext(ctx, cfg.Files...)
	if err != nil {
		return nil
	}
	for _, class := range set.Classes.Attributes {
		names = append(names, class.Name)
	}
	return names
}

func groupSnapshotClasses(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	set, err := manifest.ParseContext(ctx, cfg.Files...)
	if err != nil {
		return nil
	}
	for _, class := range set.Classes.GroupSnapshots {
		names = append(names, class.Name)
	}
	return names
}

// furtherVolumes lists, after a group's name, the volumes that are not in it yet.
func furtherVolumes(ctx context.Context, cfg node.Config, args []string) []string {
	if len(args) == 0 {
		return nil
	}
	return slices.DeleteFunc(volumes(ctx, cfg, args), func(name string) bool { return slices.Contains(args[1:], name) })
}

func unboundClaims(ctx context.Context, cfg node.Config, _ []string) []string {
	set, err := manifest.ParseContext(ctx, cfg.Files...)
	if err != nil {
		return nil
	}
	return set.UnboundClaims()
}

func volumes(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	if set, err := manifest.ParseContext(ctx, cfg.Files...); err == nil {
		names = set.VolumeNames()
	}
	return append(names, createdVolumes(ctx, cfg, nil)...)
}

func workloads(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	for _, v := range look(ctx, cfg).Volumes {
		for _, h := range v.Holders {
			names = append(names, h.Workload)
		}
	}
	return names
}

func holderNames(ctx context.Context, cfg node.Config, args []string) (names []string) {
	for _, v := range look(ctx, cfg).Volumes {
		for _, h := range v.Holders {
			if h.Workload == args[0] {
				names = append(names, h.Name)
			}
		}
	}
	return names
}
