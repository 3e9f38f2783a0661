package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// passedOn are the signals that only a child has a use for.
var passedOn = []os.Signal{unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// cameFromTerminal reports whether a signal is one that the keyboard sends to our whole process group, so that a child has it already.
func cameFromTerminal(signal os.Signal) bool {
	if signal != unix.SIGINT && signal != unix.SIGQUIT {
		return false
	}
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = tty.Close() }()
	foreground, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == unix.Getpgrp()
}
