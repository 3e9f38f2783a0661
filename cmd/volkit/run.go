package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/transfer"
)

// The statuses by which shells say that a command did not start.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

func (a *app) run() *cobra.Command {
	var req transfer.RunRequest
	cmd := &cobra.Command{
		Use:   "run VOLUME [--snapshot | --overlay] -- COMMAND...",
		Short: "Hold a volume while a command runs in it",
		Long: `Hold a volume while a command runs, with the volume as its working directory and in $VOLKIT_PATH.

Signals are passed on, and the exit status is the command's.`,
		Example: `  volkit run data -- ls -l
  volkit run data --snapshot -- restic backup .
  volkit run template --overlay -- make test`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usagef("give one volume, then -- and the command, as in: volkit run data -- ls -l")
			}
			return takes(2, 2)(cmd, args[:2])
		},
		ValidArgsFunction: a.completeThenFile(volumes),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Snapshot && req.Overlay {
				return usagef("say either --snapshot or --overlay")
			}
			req.Volume = args[0]
			child := exec.Command(args[1], args[2:]...) //nolint:gosec,noctx // It is the user's, and ends only by the user's signals.
			child.Stdin, child.Stdout, child.Stderr = a.stdin, a.out.w, a.err.w
			others := catchOthers()
			process, err := transferring(a, cmd, func(client *node.Client, opts transfer.Options) (*transfer.Process, error) {
				req.Options = opts
				return transfer.Start(cmd.Context(), client, child, req)
			})
			if err != nil {
				return a.notStarted(err, child)
			}
			stop := passSignals(cmd.Context(), child.Process, others)
			exited, released := process.Wait()
			stop()
			return a.exitAs(exited, released)
		},
	}
	cmd.Flags().BoolVar(&req.Snapshot, "snapshot", false, "give it a read-only copy as of one instant, at the same path every time")
	cmd.Flags().BoolVar(&req.Overlay, "overlay", false, "give it a fork, whose writes go when it ends")
	return cmd
}

// notStarted tells a command that cannot be run from a volume that cannot be had.
func (a *app) notStarted(err error, child *exec.Cmd) error {
	failure, isExec := errors.AsType[*fs.PathError](err)
	isExec = isExec && failure.Op == "fork/exec"
	if child.Err == nil && !isExec {
		return err
	}
	a.err.message("volkit: " + err.Error())
	if strings.Contains(child.Path, "/") && !filepath.IsAbs(child.Path) {
		a.err.linef("A relative path starts in the volume.")
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return statusError(exitNotFound)
	}
	return statusError(exitCannotRun)
}

// exitAs ends with the command's status or, if that is 0, with a failure to release.
func (a *app) exitAs(exited, released error) error {
	failure, failed := errors.AsType[*exec.ExitError](exited)
	if !failed {
		return errors.Join(exited, released)
	}
	if released != nil {
		a.err.message("volkit: " + released.Error())
	}
	if status, ok := failure.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return statusError(exitSignalled + int(status.Signal()))
	}
	return statusError(failure.ExitCode())
}
