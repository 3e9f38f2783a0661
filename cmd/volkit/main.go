// Command volkit gives volumes to workloads on this node, and shows and mends what it has given.
// It is a thin layer over package node. Run "volkit help".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume"
)

// "drivers run" must exec from the first thread, as only that has the signal which a supervisor set for its own death.
func init() {
	if slices.Contains(os.Args, "drivers") {
		runtime.LockOSThread()
	}
}

func main() {
	os.Exit(run(untilSignalled(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// The exit statuses, besides 0.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitUnknown = 3
	// exitSignalled is added to the number of a signal, as shells do.
	exitSignalled = 128
)

// statusError ends a command that has said all there is to say.
type statusError int

func (e statusError) Error() string { return fmt.Sprint("exit status ", int(e)) }

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, out: newScreen(stdout), err: newScreen(stderr)}
	root := a.command()
	root.SetArgs(args)
	start := time.Now()
	cmd, err := root.ExecuteContextC(ctx)
	if errors.Is(a.out.failed, syscall.EPIPE) { // the reader has seen enough, as head does
		return exitSignalled + int(syscall.SIGPIPE)
	}
	if err = errors.Join(err, a.out.failed); err == nil {
		return 0
	}
	if status, ok := errors.AsType[statusError](err); ok && a.out.failed == nil {
		return int(status)
	}
	a.err.message("volkit: " + err.Error())
	if _, ok := errors.AsType[usageError](err); ok || !a.started { // cobra's own errors come before that
		a.err.linef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	if errors.Is(err, manager.ErrNeedsRebuild) {
		a.err.linef("Run 'volkit reconcile --rebuild' on this root.")
	}
	late := errors.Is(err, context.DeadlineExceeded)
	if late {
		a.nameTheLimit(time.Since(start))
	}
	cutShort := late || errors.Is(err, context.Canceled)
	if cutShort && volume.MayHaveHappened(err) && cmd.Annotations[changes] != "" {
		a.err.linef("It may have taken effect. Repeat the command to finish it, or run 'volkit status' to see what is left.")
	}
	return exitFailed
}

// nameTheLimit blames a flag only if its time has passed. Drivers and the checks of mounts have deadlines of their own.
func (a *app) nameTheLimit(took time.Duration) {
	switch {
	case a.timeout > 0 && took >= a.timeout:
		a.err.linef("Time ran out; --timeout is %s.", a.timeout)
	case took >= a.stepTimeout:
		a.err.linef("A step ran out of time; --step-timeout is %s, and a running agent has its own.", a.stepTimeout)
	}
}
