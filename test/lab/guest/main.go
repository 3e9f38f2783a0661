//go:build lab && linux

// Guest is the command server inside a lab guest. It runs the scripts that the host sends.
package main

import (
	"fmt"
	"log"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/test/lab/internal/wire"
)

// Shell is the service.
type Shell struct{}

// Run returns when the shell has ended. Output goes to files, so that a daemon which inherits them holds nothing up.
func (Shell) Run(script string, result *wire.Result) error {
	stdout, err := memoryFile()
	if err != nil {
		return err
	}
	defer stdout.Close() //nolint:errcheck // It is only in memory.
	stderr, err := memoryFile()
	if err != nil {
		return err
	}
	defer stderr.Close() //nolint:errcheck // It is only in memory.

	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "CI=true"}
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Run()
	if cmd.ProcessState == nil {
		return err
	}
	result.Status = cmd.ProcessState.ExitCode()
	result.Stdout, err = contents(stdout)
	if err != nil {
		return err
	}
	result.Stderr, err = contents(stderr)
	return err
}

func memoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "output"), nil
}

// contents opens the file anew, as its offset is shared with whoever still writes.
func contents(file *os.File) (string, error) {
	data, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", file.Fd()))
	return string(data), err
}

func serve() error {
	ports, err := filepath.Glob("/dev/vport*p1")
	if err != nil || len(ports) != 1 {
		return fmt.Errorf("want one virtio port, found %q", ports)
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := rpc.Register(Shell{}); err != nil {
		return err
	}
	if _, err := port.WriteString(wire.Greeting); err != nil {
		return err
	}
	rpc.ServeConn(port)
	return nil
}

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}
