package manager

import (
	"cmp"
	"slices"

	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/volume"
)

// State is the condition of a holder, a volume or an asset.
type State string

// The states.
const (
	// StateAcquiring means that an Acquire is in progress, or ended with its outcome unknown.
	StateAcquiring State = "acquiring"
	// StateReady means that the volume was in place when it was last checked.
	StateReady State = "ready"
	// StateReleasing means that a teardown is in progress or owed.
	StateReleasing State = "releasing"
	// StateBroken means that a mount is gone, dead or foreign, and could not be repaired.
	StateBroken State = "broken"
	// StateHung means that a mount does not answer.
	StateHung State = "hung"
	// StateCreating and StateDeleting are an asset's states before and after StateReady.
	StateCreating State = "creating"
	StateDeleting State = "deleting"
	// StateRetained is that of an asset in the list of Retained.
	StateRetained State = "retained"
	// StateExpanding means that a volume which nobody holds has yet to grow.
	StateExpanding State = "expanding"
	// StateDamaged means that a record could not be read.
	StateDamaged State = "damaged"
)

// Status is everything that the manager knows of the node.
type Status struct {
	// Volumes is sorted by driver and handle.
	Volumes []VolumeStatus `json:"volumes"`
	// Assets lists what Create and CreateSnapshot have made: volumes first, then by name.
	Assets []Asset `json:"assets,omitempty"`
	// Leftovers are paths under the root whose content no record explains. They are never deleted unless empty.
	Leftovers []string `json:"leftovers,omitempty"`
}

// VolumeStatus describes one volume.
type VolumeStatus struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`
	// Name is the spec's name, if it has one.
	Name string `json:"name,omitempty"`
	// State is that of the holder that most needs attention.
	State   State          `json:"state"`
	Holders []HolderStatus `json:"holders"`
	// Error is why the last attempt failed, or why the next one would.
	Error string `json:"error,omitempty"`
	// Stuck says that retries alone are unlikely to help.
	Stuck bool `json:"stuck,omitempty"`
	// Waiting says that all that has failed did so for want of the driver, or of its disk. That mends once they are back, even if it is Stuck.
	Waiting bool `json:"waiting,omitempty"`
	// Growing says that an expansion is owed.
	Growing bool `json:"growing,omitempty"`
	// Secrets names those that mounting it again needs.
	Secrets []volume.SecretRef `json:"secrets,omitempty"`
}

// HolderStatus describes one holder.
type HolderStatus struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
	Mount
	State State  `json:"state"`
	Error string `json:"error,omitempty"`
	Stuck bool   `json:"stuck,omitempty"`
	// Waiting is that of VolumeStatus.
	Waiting bool `json:"waiting,omitempty"`
}

// Status reports from memory what the last checks found. It asks neither
// plugins nor the kernel, so it never hangs; Reconcile brings it up to date.
func (m *Manager) Status() Status { return m.status(nil) }

// Holders lists a workload's holders, or for "" every workload's, in order. Like Status it answers from memory.
func (m *Manager) Holders(workload string) []Holder { return m.volumes.listHolders(workload) }

func (t *volumeTable) listHolders(workload string) []Holder {
	t.mu.Lock()
	defer t.mu.Unlock()
	workloads := t.holders
	if workload != "" {
		workloads = map[string]map[string]*holder{workload: t.holders[workload]}
	}
	var ids []Holder
	for _, byName := range workloads {
		for _, h := range byName {
			ids = append(ids, Holder(h.HolderID))
		}
	}
	slices.SortFunc(ids, compareHolders)
	return ids
}

// status takes faults, which Audit has just found, for the truth about the holders that have one.
func (m *Manager) status(faults map[*holder]*retry.State) Status {
	s := Status{Volumes: []VolumeStatus{}} // in JSON, never null
	s.Volumes = append(s.Volumes, m.volumeStatuses(faults, func(v *volumeEntry) bool {
		return len(v.holders) > 0 || v.scheduleLocked(m.cfg.GracePeriod).needed
	})...)
	s.Assets = m.assets.list(func(*asset) bool { return true })
	for _, leftover := range m.volumes.leftoverPaths() {
		s.Leftovers = append(s.Leftovers, m.root.Abs(leftover))
	}
	return s
}

// volumeStatuses describes the volumes that match, in order. match is called under the table's mutex.
func (m *Manager) volumeStatuses(faults map[*holder]*retry.State, match func(*volumeEntry) bool) []VolumeStatus {
	var list []VolumeStatus
	m.volumes.each(func(v *volumeEntry) {
		if match(v) {
			list = append(list, v.statusLocked(m.root, faults))
		}
	})
	for i, s := range list {
		if err := m.driverProblem(s.Driver); err != nil && s.Error == "" {
			list[i].Error = err.Error()
			list[i].Waiting = true
		}
	}
	slices.SortFunc(list, compareVolumes)
	return list
}

func compareVolumes(a, b VolumeStatus) int {
	c := cmp.Or(cmp.Compare(a.Driver, b.Driver), cmp.Compare(a.Handle, b.Handle))
	if c != 0 {
		return c
	}
	return slices.CompareFunc(a.Holders, b.Holders, func(a, b HolderStatus) int {
		return compareHolders(Holder{a.Workload, a.Name}, Holder{b.Workload, b.Name})
	})
}

// urgency orders the states from the one that least describes a volume to the one that most does.
var urgency = []State{StateReleasing, StateAcquiring, StateReady, StateBroken, StateHung}

func (v *volumeEntry) statusLocked(root kernel.Root, faults map[*holder]*retry.State) VolumeStatus {
	s := VolumeStatus{
		Driver:  v.Usage.Plugin,
		Handle:  v.Usage.Spec.Handle,
		Name:    v.Usage.Spec.Name,
		State:   StateReleasing,
		Holders: make([]HolderStatus, 0, len(v.holders)),
		Growing: v.canGrowLocked(),
		Secrets: v.secretsToMountLocked(),
	}
	addFailure := func(failure *retry.State) {
		if failure.String() != "" {
			s.Waiting = failure.IsWaiting() && (s.Waiting || s.Error == "")
		}
		s.Error = cmp.Or(s.Error, failure.String())
		s.Stuck = s.Stuck || failure.IsStuck()
	}
	addFailure(v.Retry)
	for _, h := range sortedHolders(slices.Values(v.holders)) {
		failure := h.Retry
		if failure == nil || failure.Intact {
			failure = cmp.Or(faults[h], failure)
		}
		addFailure(failure)
		status := h.statusLocked(root, failure)
		s.Holders = append(s.Holders, status)
		if slices.Index(urgency, status.State) > slices.Index(urgency, s.State) {
			s.State = status.State
		}
	}
	if v.Size != nil {
		addFailure(v.Size.Retry)
	}
	switch {
	case v.Damaged:
		s.State = StateDamaged
		s.Error = errVolumeDamaged.Error()
		s.Stuck = true
		s.Waiting = false
	case v.Down && v.Retry == nil && v.canGrowLocked():
		s.State = StateExpanding
	}
	return s
}

func (v *volumeEntry) secretsToMountLocked() (refs []volume.SecretRef) {
	for _, h := range v.holders {
		if isReleasing(h) {
			continue
		}
		for _, ref := range [...]volume.SecretRef{v.Usage.Spec.Secrets.Attach, v.Usage.Spec.Secrets.Stage, h.Options.Secret} {
			if ref != (volume.SecretRef{}) && !slices.Contains(refs, ref) {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

func (h *holder) statusLocked(root kernel.Root, failure *retry.State) HolderStatus {
	s := HolderStatus{
		Workload: h.Workload,
		Name:     h.Name,
		Mount:    mountOf(root, h, h.volume.Usage),
		State:    State(h.Phase),
		Error:    failure.String(),
		Stuck:    failure.IsStuck(),
		Waiting:  failure.IsWaiting(),
	}
	switch {
	case failure == nil || !isReady(h):
	case failure.Hung:
		s.State = StateHung
	case !failure.Intact:
		s.State = StateBroken
	}
	return s
}

func mountOf(root kernel.Root, h *holder, usage *record.Usage) Mount {
	readOnly := h.Options.OfView().ReadOnly
	labelledByUs := isFork(h) || !usage.Traits.SELinuxMount && !usage.Traits.KeepOwnership && !readOnly
	return Mount{
		Path:         root.Abs(h.Path()),
		Block:        usage.Spec.Block,
		ReadOnly:     readOnly,
		Overlay:      h.Options.Overlay,
		OverlaySize:  h.Options.OverlaySize,
		Overruled:    h.Overruled,
		Relabel:      h.Options.SELinuxLabel != "" && labelledByUs,
		GroupIgnored: h.GroupIgnored,
		UserIgnored:  userIgnored(h, usage.Traits),
	}
}
