package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/pprof"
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
	go func() {
		first := <-signals
		if first == syscall.SIGQUIT {
			printStacks()
		}
		cancel()
		for next := range signals {
			// A terminal that closes sends SIGHUP and so does its shell, which is no impatience.
			if number, ok := next.(syscall.Signal); ok && number != syscall.SIGHUP {
				image.WhileThawed(func() { os.Exit(exitSignalled + int(number)) }) // the state on disk allows for it
			}
		}
	}()
	return ctx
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
