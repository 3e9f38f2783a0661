//go:build lab && linux

// Package wire is what the host and the guest's command server say to each other, through net/rpc on a virtio port.
package wire

// Greeting is what the server writes once it listens, before the first call.
const Greeting = "ready\n"

// Run is the name of the one method. It takes a shell script and gives a Result.
const Run = "Shell.Run"

// Result is how a script ended.
type Result struct {
	Stdout string
	Stderr string
	// Status is the exit status, or -1 if a signal ended the shell.
	Status int
}
