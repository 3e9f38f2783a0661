package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/volkit/volkit/volume/image"
)

// untilSignalled returns a context that ends when the process is asked to. A freeze outlives its
// process, so none of the signals that a terminal, a shell or a pipe sends keeps its default action.
func untilSignalled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())

	// A write to a broken pipe then gives an error. Ignoring the signal would pass on to children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	suspendOnlyThawed()

	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	child := new(atomic.Pointer[os.Process])
	reloading := new(atomic.Bool)
	go func() {
		for received := range signals {
			number, _ := received.(syscall.Signal)
			switch process := child.Load(); {
			case process != nil:
				passOn(received, process)
			case received == syscall.SIGHUP && reloading.Load():
			case ctx.Err() == nil:
				if received == syscall.SIGQUIT {
					printStacks()
				}
				cancel()
			case number != syscall.SIGHUP: // a terminal that closes sends that and so does its shell, which is no impatience
				image.WhileThawed(func() { os.Exit(exitSignalled + int(number)) }) // the state on disk allows for it
			}
		}
	}()
	return context.WithValue(context.WithValue(ctx, childKey{}, child), reloadingKey{}, reloading)
}

// reloadingKey is that of the flag which keeps SIGHUP from ending the process.
type reloadingKey struct{}

// takeHangUps makes SIGHUP a request to reload from now on, also under nohup. ctx is from untilSignalled.
// A process whose terminal closes then lives on, and so ends its copies and thaws what they froze.
func takeHangUps(ctx context.Context) <-chan os.Signal {
	hangUps := make(chan os.Signal, 1)
	if reloading, ok := ctx.Value(reloadingKey{}).(*atomic.Bool); ok {
		reloading.Store(true)
		signal.Notify(hangUps, syscall.SIGHUP)
	}
	return hangUps
}

// childKey is that of the process which gets the signals in our stead.
type childKey struct{}

// catchOthers collects the signals that mean something only to a child. It comes before the
// child's start, as one that is sent on the child's first output would otherwise be lost.
func catchOthers() chan os.Signal {
	others := make(chan os.Signal, len(passedOn))
	for _, other := range passedOn {
		signal.Notify(others, other)
	}
	return others
}

// passSignals sends a child the signals that would end this process, and the others, until stop. ctx is from untilSignalled.
func passSignals(ctx context.Context, process *os.Process, others chan os.Signal) (stop func()) {
	child, ok := ctx.Value(childKey{}).(*atomic.Pointer[os.Process])
	if !ok {
		return func() {}
	}
	child.Store(process)
	if ctx.Err() != nil { // one came as it was starting
		_ = process.Signal(syscall.SIGTERM)
	}
	go func() {
		for received := range others {
			passOn(received, process)
		}
	}()
	return func() {
		child.Store(nil)
		signal.Stop(others)
		close(others)
	}
}

func passOn(received os.Signal, process *os.Process) {
	if !cameFromTerminal(received) {
		_ = process.Signal(received) // it may have ended
	}
}

// printStacks keeps what SIGQUIT is sent to a Go program for.
func printStacks() {
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 2)
	}()
	select {
	case <-printed:
	case <-time.After(time.Second): // nobody is reading
	}
}
