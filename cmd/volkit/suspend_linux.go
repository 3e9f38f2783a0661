package main

import (
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/volume/image"
)

// suspendOnlyThawed holds back Ctrl-Z while a filesystem is frozen, as its workload would be suspended too.
func suspendOnlyThawed() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTSTP)
	go func() {
		<-signals
		runtime.LockOSThread() // a signal to this very thread takes effect before the call returns
		for {
			image.WhileThawed(func() {
				_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGSTOP)
				select {
				case <-signals: // pressed again while it was held back
				default:
				}
			})
			<-signals
		}
	}()
}
