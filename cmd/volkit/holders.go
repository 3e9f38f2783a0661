package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
)

// changing returns the annotations of a command whose work outlasts an interruption.
func changing() map[string]string { return map[string]string{changes: "true"} }

func (a *app) acquire() *cobra.Command {
	var req node.AcquireRequest
	var group int64
	cmd := &cobra.Command{
		Use:   "acquire WORKLOAD VOLUME",
		Short: "Give a workload a volume, and print its path",
		Long: `Give a workload a volume, and print its path. Repeating it checks the mount and repairs it.

VOLUME was made by "create", from flags or from a claim, or is a PersistentVolume or a bound claim in the -f files.`,
		Example: `  volkit acquire web data
  volkit acquire backup data --read-only --sub-path logs
  volkit acquire job-1 data --overlay --overlay-size 1Gi
  volkit acquire db data --user 999:999 --nosuid --nodev --noexec
  volkit acquire sandbox data --idmap 0:100000:65536 --user 100000
  volkit -f pv.yaml --csi /run/ebs/csi.sock acquire db pv-1 --as data`,
		Args: takes(2, 2), ValidArgsFunction: a.complete(workloads, volumes), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Workload = args[0]
			req.Volume = args[1]
			if cmd.Flags().Changed("fs-group") {
				req.FSGroup = &group
			}
			mnt, err := ask(a, cmd, with((*node.Client).Acquire, req))
			if err != nil {
				return err
			}
			for _, warning := range []string{mnt.GroupIgnored, mnt.UserIgnored, mnt.SecretWarning} {
				if warning != "" {
					a.err.linef("volkit: warning: %s", warning)
				}
			}
			return show(a, mnt, func() {
				if a.out.terminal {
					mnt.Path = clean(mnt.Path)
				}
				a.out.raw(mnt.Path + "\n") // a script needs it exactly
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Name, "as", "", "the `NAME` under which the workload holds it (default VOLUME)")
	flags.BoolVar(&req.ReadOnly, "read-only", false, "deny this holder the right to write")
	flags.BoolVar(&req.Overlay, "overlay", false, "give a fork: a private, writable view with no copy, whose writes go with the holder")
	flags.Var(&sizeFlag{bytes: &req.OverlaySize}, "overlay-size", "with --overlay, cap the fork's writes, such as at 500Mi")
	flags.StringVar(&req.SubPath, "sub-path", "", "give only this `PATH` within the volume")
	flags.BoolVar(&req.NoSuid, "nosuid", false, "ignore setuid bits and file capabilities on this holder's path")
	flags.BoolVar(&req.NoDev, "nodev", false, "open no device node on this holder's path")
	flags.BoolVar(&req.NoExec, "noexec", false, "run no program from this holder's path")
	flags.Int64Var(&group, "fs-group", 0, "let the group `GID` read and write the files")
	flags.Func("user", "let only the user `UID[:GID]` reach the path, and own the volume if it is empty", func(text string) (err error) {
		req.User, err = parseUser(text)
		return err
	})
	flags.Func("idmap", "map owners for a user namespace with the range `INSIDE:HOST:COUNT`; changes no file", func(text string) (err error) {
		if !req.IDMap.IsZero() {
			return errors.New("a path takes one range")
		}
		req.IDMap, err = parseIDMap(text)
		return err
	})
	flags.StringVar(&req.SELinuxLabel, "selinux-label", "", "the `LABEL` that the workload runs with")
	return cmd
}

func (a *app) release() *cobra.Command {
	var req node.ReleaseRequest
	cmd := &cobra.Command{
		Use:   "release WORKLOAD [NAME]",
		Short: "Take a volume back from a workload, or all of them",
		Example: `  volkit release web data
  volkit release web`,
		Args: takes(1, 2), ValidArgsFunction: a.complete(workloads, holderNames), Annotations: changing(),
		RunE: func(cmd *cobra.Command, args []string) error {
			what := "workload " + args[0]
			req.Workload = args[0]
			if len(args) == 2 {
				req.Name = args[1]
				what = "holder " + args[0] + "/" + args[1]
			}
			r, err := ask(a, cmd, with((*node.Client).Release, req))
			return a.removed(r, err, what, "released")
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "unmount and forget it whatever the driver says; deletes no data but a fork's writes")
	return cmd
}

func (a *app) health() *cobra.Command {
	return &cobra.Command{
		Use:     "health WORKLOAD NAME",
		Short:   "Ask the driver whether a holder's volume is well: exit 1 if it is not",
		Example: "  volkit health web data",
		Args:    takes(2, 2), ValidArgsFunction: a.complete(workloads, holderNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			req := node.HealthRequest{Workload: args[0], Name: args[1]}
			health, err := ask(a, cmd, with((*node.Client).Health, req))
			if err != nil {
				return err
			}
			line := "healthy"
			if health.Abnormal {
				line = "abnormal"
			}
			if health.Message != "" {
				line += ": " + health.Message
			}
			return conclude(a, health, func() { a.out.linef("%s", line) }, nil, health.Abnormal)
		},
	}
}

func (a *app) removed(r node.Removal, err error, what, verb string) error {
	if err != nil {
		return err
	}
	return show(a, r, func() {
		switch {
		case r.Deleted > 0 || r.Waiting > 0:
			a.out.linef("%s %s%s", what, verb, endedVolumes(r))
			if r.Kept != (manager.Kept{}) {
				a.out.linef("some of their data stays (%s): see `volkit ls --retained`", r.Kept.Reason)
			}
		case r.Kept != manager.Kept{}:
			a.out.linef("%s forgotten, but its data stays (%s): %s", what, whereKept(r.Kept), r.Kept.Reason)
		case r.Existed:
			a.out.linef("%s %s", what, verb)
		default:
			a.err.linef("volkit: there is no %s: %s", what, cmp.Or(r.Hint, "nothing to do"))
		}
	})
}

// endedVolumes ends the line of a release with what became of the volumes that end with a workload.
func endedVolumes(r node.Removal) string {
	var text string
	if r.Deleted > 0 {
		text += fmt.Sprintf("; volumes deleted with it: %d", r.Deleted)
	}
	if r.Waiting > 0 {
		text += fmt.Sprintf("; volumes to be deleted once nobody holds them: %d", r.Waiting)
	}
	return text
}

// whereKept says how to find data that has no record any more.
func whereKept(kept manager.Kept) string {
	switch {
	case kept.Handle != "":
		return "driver " + kept.Driver + ", handle " + kept.Handle
	case kept.Key != "":
		return "driver " + kept.Driver + ", under the name " + kept.Key + " if it was ever made"
	}
	return `its driver and handle are unknown; "doctor" lists images that no record names`
}
