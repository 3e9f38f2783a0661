package mounttest

import (
	"context"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
)

// Unwrap lets mount.AsDisks find the kernel's loop and block devices.
func (k *kernel) Unwrap() mount.Mounter { return k.Mounter }

// dropLoops makes each loop device beneath dir free itself with its last mount.
func (k *kernel) dropLoops() {
	loops := Loops(k.dir)
	if len(loops) == 0 {
		return
	}
	mounts, _ := k.List(context.Background(), k.dir)
	for _, e := range mounts {
		if disks, err := mount.AsDisks(k); err == nil && strings.HasPrefix(e.Source, "/dev/loop") && e.Path != k.dir {
			_ = disks.Thaw(context.Background(), e.Path) // a frozen filesystem outlives its mounts
		}
	}
	for _, device := range loops {
		if f, err := os.Open(device); err == nil {
			_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
			_ = f.Close()
		}
	}
}
