package mounttest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// outsideVar names the namespace that was left, so a process that is back there does not pass for isolated.
const outsideVar = "VOLKIT_MOUNTTEST_OUTSIDE"

// refusal is why Isolate got no namespace. Like the namespace, it is the whole process's.
var refusal atomic.Pointer[error]

func namespace() (name string, private bool) {
	name, err := os.Readlink("/proc/self/ns/mnt")
	outside := os.Getenv(outsideVar)
	return name, err == nil && outside != "" && outside != name
}

func isolated() error {
	if _, private := namespace(); private {
		return canMount()
	}
	if err := refusal.Load(); err != nil {
		return *err
	}
	return errors.New("real mounts need a private mount namespace: call mounttest.Main from TestMain, or mounttest.Isolate from main")
}

// canMount tries it, as a security module may grant a namespace and refuse mounts in it.
func canMount() error {
	dir, err := os.MkdirTemp("", "vk")
	if err != nil {
		return err
	}
	if err = unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		err = fmt.Errorf("cannot mount in the private namespace: %w: %w", err, errors.ErrUnsupported)
	} else {
		err = unix.Unmount(dir, unix.MNT_DETACH)
	}
	return errors.Join(err, os.Remove(dir))
}

func isolate() error {
	name, private := namespace()
	if private {
		return canMount()
	}
	// The death signal is sent when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	defer signal.Stop(signals)

	child, err := restart(name, false)
	if err != nil {
		child, err = restart(name, true)
	}
	if err != nil {
		err = fmt.Errorf("no private mount namespace, which needs root or user namespaces: %w: %w", err, errors.ErrUnsupported)
		refusal.Store(&err)
		return err
	}
	go func() {
		for s := range signals {
			_ = child.Process.Signal(s)
		}
	}()
	_ = child.Wait()
	code := child.ProcessState.ExitCode()
	if code < 0 && child.ProcessState != nil {
		code = 128 + int(child.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}
	os.Exit(code) //nolint:gocritic // The deferred calls matter only if the program goes on.
	return nil
}

func restart(outside string, userNamespace bool) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil || outside == "" {
		return nil, errors.New("/proc is not mounted")
	}
	// With Unshareflags, package syscall makes every mount private, and fails to start if it may not.
	attr := &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if userNamespace {
		attr.Cloneflags = unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), outsideVar+"="+outside),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: attr,
	}
	return cmd, cmd.Start()
}
