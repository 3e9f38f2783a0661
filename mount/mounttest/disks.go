package mounttest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/volkit/volkit/mount"
)

// KernelWithDisks is Kernel for a test that needs loop devices, ext4 and xfs. It calls Skip where one is lacking.
func KernelWithDisks(t testing.TB) Machine {
	t.Helper()
	m := Kernel(t)
	disks, err := mount.AsDisks(m)
	if err != nil {
		Skip(t, err.Error())
	}
	for _, err := range []error{canLoop(), disks.CanFormat("ext4"), disks.CanFormat("xfs")} {
		if err != nil {
			Skip(t, err.Error())
		}
	}
	return m
}

func canLoop() error {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return control.Close()
}

// devicePrefix starts the name of the file behind each of NewDevice's devices.
const devicePrefix = ".device"

// Loops returns the loop devices whose files are beneath dir, but for those made by NewDevice.
func Loops(dir string) (devices []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		backing, _ := os.ReadFile(file)
		if strings.HasPrefix(string(backing), dir+"/") && !strings.HasPrefix(filepath.Base(string(backing)), devicePrefix) {
			devices = append(devices, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return devices
}
