package mount

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func discardLimit(name string) string { return "/sys/block/" + name + "/queue/discard_max_bytes" }

// refuseDiscards makes an attached device refuse the requests that would punch holes in its file.
func refuseDiscards(name string) error {
	if readsZero(discardLimit(name)) {
		return nil
	}
	if err := os.WriteFile(discardLimit(name), []byte("0"), 0); err != nil { //nolint:gosec // It exists, and has a mode.
		return fmt.Errorf("cannot turn off discards, for which /sys must be writable: %w", err)
	}
	return nil
}

// removeIfSpoilt removes a free device that refuses discards, and reports whether it did. Newer kernels keep that
// setting for the device's next file, and offer no way back but a new device. One that has been taken meanwhile stays.
func removeIfSpoilt(name string) bool {
	spoilt := readsZero(discardLimit(name)) && !readsZero("/sys/block/"+name+"/queue/discard_max_hw_bytes")
	number, err := strconv.Atoi(strings.TrimPrefix(name, "loop"))
	if !spoilt || err != nil {
		return false
	}
	control, err := openLoopControl()
	if err != nil {
		return false
	}
	defer closeFile(control)
	if unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number) != nil {
		return false
	}
	_ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_ADD, number) // others may count on its node
	return true
}

func readsZero(file string) bool {
	text, _ := os.ReadFile(file)
	return strings.TrimSpace(string(text)) == "0"
}
