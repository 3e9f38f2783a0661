package mounttest_test

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/mounttest"
)

// TestTheContractHoldsWithoutTheNewCalls runs the kernel's half of every contract test again,
// in a process to which the kernel itself refuses the newer system calls.
func TestTheContractHoldsWithoutTheNewCalls(t *testing.T) {
	mounttest.Kernel(t)
	since512 := []uint32{unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT, unix.SYS_MOUNT_SETATTR}
	since52 := slices.Concat(since512, []uint32{unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_OPENAT2})
	for name, c := range map[string]struct {
		errno unix.Errno
		calls []uint32
		skip  string
	}{
		"Linux 5.10":     {unix.ENOSYS, since512, ""},
		"seccomp filter": {unix.EPERM, since52, ""},
		"Linux 4.9":      {unix.ENOSYS, append(since52, unix.SYS_STATX), "|Hang|Hung"}, // only statx can look at a hung mount
	} {
		t.Run(name, func(t *testing.T) {
			// The filter binds this thread and its children. Never unlocked, the thread ends with the test.
			runtime.LockOSThread()
			if err := refuse(c.errno, c.calls); err != nil {
				mounttest.Skip(t, "no seccomp filters: "+err.Error())
			}
			require.Equal(t, c.errno, unix.MountSetattr(-1, "", 0, &unix.MountAttr{}))
			child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=2m", "-test.run=/^kernel$", "-test.skip=WithoutTheNewCalls|Isolate"+c.skip)
			if slices.Contains(c.calls, unix.SYS_OPEN_TREE) {
				child.Env = append(os.Environ(), noOpenTree+"=true")
			}
			out, err := child.CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.Contains(t, string(out), "--- PASS: TestReadOnlyIsRecursiveAndPrivate/kernel")
		})
	}
}

// refuse makes the calls fail with errno on this thread.
func refuse(errno unix.Errno, calls []uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
