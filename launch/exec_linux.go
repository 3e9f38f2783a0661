package launch

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// replaceWith adds to the environment. Where a key comes twice, the last counts.
func replaceWith(args, environment []string) error {
	program, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	unique := (&exec.Cmd{Env: append(os.Environ(), environment...)}).Environ()
	return &fs.PathError{Op: "run", Path: program, Err: unix.Exec(program, args, unique)}
}

// inheritedFile returns the path at which the program that replaces this one can read text, which is on no disk.
func inheritedFile(text string) (string, error) {
	fd, err := unix.MemfdCreate("environment", 0)
	if err != nil {
		return "", os.NewSyscallError("memfd_create", err)
	}
	if _, err := unix.Write(fd, []byte(text)); err != nil {
		return "", os.NewSyscallError("write", err)
	}
	return fmt.Sprint("/proc/self/fd/", fd), nil
}
