package volumetest

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// sector is how much of a device a holder uses.
const sector = 512

// holder is one use of a volume, and what its workload can see.
type holder struct {
	*vol
	target   string
	readOnly bool
}

func (v *vol) newHolder() *holder {
	h := &holder{vol: v, target: v.r.newPath("target")}
	v.r.holders = append(v.r.holders, h)
	return h
}

func (r *rig) newHolder() *holder { return r.newVolume().newHolder() }

func (h *holder) acquire() { h.r.do(h.up()...) }

// release takes down the last holder on the machine.
func (h *holder) release() {
	h.r.do(h.down()...)
	h.r.nothingLeft()
}

func (v *vol) shareable() bool {
	mode := v.spec.AccessMode
	return !v.traits.Ephemeral && mode != volume.ReadWriteOncePod && (!v.spec.Block || mode != volume.ReadWriteOnce)
}

func (h *holder) isReadOnly() bool {
	return volume.SetUpRequest{Spec: h.spec, ReadOnly: h.readOnly}.IsReadOnly()
}

// file returns where the holder keeps its data, or nothing if there is no target.
func (h *holder) file() string {
	path, info, err := mount.Follow(h.r.ctx, h.r.m, h.target)
	h.r.sure(err)
	switch info.Kind {
	case mount.Missing:
		return ""
	case mount.Directory:
		return filepath.Join(path, "volumetest-data")
	}
	return path
}

// isUp checks the outcome of SetUp.
func (h *holder) isUp() {
	r, file := h.r, h.file()
	if h.spec.Block {
		_, info, err := mount.Follow(r.ctx, r.m, h.target)
		if r.sure(err); info.Kind != mount.BlockDevice {
			r.broke(ruleBlock, "SetUp succeeded, and the target is no block device: %v", info.Kind)
		}
	} else if info := r.inspect(h.target); !h.traits.Unmounted && (file == "" || !info.Mounted && info.Kind != mount.Symlink) {
		r.failf("SetUp succeeded, and nothing is mounted at the target")
	}
	if file != "" && h.isReadOnly() && r.m.WriteFile(file, []byte("forbidden")) == nil {
		r.broke(ruleReadOnly, "SetUp succeeded for a read-only holder, who can write")
	}
}

// isDown checks the outcome of TearDown.
func (h *holder) isDown() {
	switch info := h.r.inspect(h.target); {
	case info.Mounted:
		h.r.broke(ruleCleanUp, "TearDown succeeded, and the target is still mounted")
	case info.Kind != mount.Missing:
		h.r.broke(ruleCleanUp, "TearDown succeeded, and the target is still there, as a %v", info.Kind)
	}
}

// write stores text if the holder has a right to, and returns what a reader should now find: see reads.
func (h *holder) write(who, text string) string {
	file := h.file()
	if h.isReadOnly() || file == "" && h.traits.Unmounted {
		return ""
	}
	data := []byte(text)
	if h.spec.Block {
		data = append(data, make([]byte, sector-len(data))...)
	}
	if err := h.r.m.WriteFile(file, data); err != nil {
		h.r.failf("%s cannot write: %v", who, err)
	}
	return text
}

func (h *holder) read() (string, error) {
	if !h.spec.Block {
		data, err := h.r.m.ReadFile(h.file())
		return string(data), err
	}
	device, err := os.Open(h.r.m.Resolve(h.file()))
	if err != nil {
		return "", err
	}
	defer func() { _ = device.Close() }() // it was only read
	data, err := io.ReadAll(io.LimitReader(device, sector))
	return strings.TrimRight(string(data), "\x00"), err
}

// reads checks that the holder still has its volume, with the text in it unless that is empty.
func (h *holder) reads(who, text string) {
	if !h.traits.Unmounted && h.file() == "" {
		h.r.failf("%s has lost its target", who)
	}
	if text == "" {
		return
	}
	if got, err := h.read(); err != nil {
		h.r.failf("%s cannot read what was written: %v", who, err)
	} else if got != text {
		h.r.failf("%s reads %q, not %q", who, got, text)
	}
}
