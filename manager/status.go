package manager

import (
	"cmp"
	"iter"
	"maps"
	"slices"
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
}

// HolderStatus describes one holder.
type HolderStatus struct {
	Workload string `json:"workload"`
	Name     string `json:"name"`
	Mount
	State State  `json:"state"`
	Error string `json:"error,omitempty"`
	Stuck bool   `json:"stuck,omitempty"`
}

// Status reports from memory what the last checks found. It asks neither
// plugins nor the kernel, so it never hangs; Reconcile brings it up to date.
func (m *Manager) Status() Status { return m.status(nil) }

// status takes faults for the truth about the holders that have one.
func (m *Manager) status(faults map[*holder]*trouble) Status {
	s := Status{Volumes: []VolumeStatus{}}
	m.mu.Lock()
	for _, v := range m.volumes {
		if _, needsWork := m.due(v); needsWork || len(v.holders) > 0 {
			s.Volumes = append(s.Volumes, m.volumeStatus(v, faults))
		}
	}
	for _, a := range m.assets {
		s.Assets = append(s.Assets, a.status())
	}
	for recorded := range m.leftovers {
		s.Leftovers = append(s.Leftovers, m.abs(recorded))
	}
	m.mu.Unlock()
	slices.Sort(s.Leftovers)
	slices.SortFunc(s.Assets, compareAssets)
	slices.SortFunc(s.Volumes, compareVolumes)
	return s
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

// volumeStatus needs m.mu.
func (m *Manager) volumeStatus(v *vol, faults map[*holder]*trouble) VolumeStatus {
	s := VolumeStatus{
		Driver: v.Use.Plugin, Handle: v.Use.Spec.Handle, Name: v.Use.Spec.Name, State: StateReleasing,
		Holders: make([]HolderStatus, 0, len(v.holders)),
		Error:   v.Trouble.String(), Stuck: v.Trouble != nil && v.Trouble.Stuck,
	}
	for _, h := range sortedHolders(maps.Values(v.holders)) {
		t := h.Trouble
		if t == nil || t.Intact {
			t = cmp.Or(faults[h], t)
		}
		hs := m.holderStatus(h, t)
		if slices.Index(urgency, hs.State) > slices.Index(urgency, s.State) {
			s.State = hs.State
		}
		s.Holders, s.Error, s.Stuck = append(s.Holders, hs), cmp.Or(s.Error, hs.Error), s.Stuck || hs.Stuck
	}
	if v.Size != nil && v.Size.Trouble != nil {
		s.Error, s.Stuck = cmp.Or(s.Error, v.Size.Trouble.String()), s.Stuck || v.Size.Trouble.Stuck
	}
	if _, growing := v.sizeDue(); growing && v.Down && v.Trouble == nil {
		s.State = StateExpanding
	}
	if v.Damaged {
		s.State, s.Error, s.Stuck = StateDamaged, errRecordDamaged.Error(), true
	} else if _, err := m.plugins.FindPluginByName(v.Use.Plugin); err != nil {
		s.Error = cmp.Or(s.Error, err.Error())
	}
	s.Error = cmp.Or(s.Error, m.unreachable[v.Use.Plugin])
	return s
}

// mountOf needs m.mu.
func (m *Manager) mountOf(h *holder) Mount {
	u := h.v.Use
	return Mount{
		Path: m.abs(h.path()), Block: u.Spec.Block, ReadOnly: h.Terms.ReadOnly, Overruled: h.Overruled, GroupIgnored: h.GroupIgnored,
		Relabel: h.Terms.SELinuxLabel != "" && !u.Traits.SELinuxMount && !u.Traits.KeepOwnership && !h.Terms.ReadOnly,
	}
}

func (m *Manager) holderStatus(h *holder, t *trouble) HolderStatus {
	s := HolderStatus{
		Workload: h.Workload, Name: h.Name, State: h.Phase, Error: t.String(),
		Mount: m.mountOf(h),
	}
	if t != nil {
		if s.Stuck = t.Stuck; h.Phase == StateReady && t.Hung {
			s.State = StateHung
		} else if h.Phase == StateReady && !t.Intact {
			s.State = StateBroken
		}
	}
	return s
}

func sortedHolders(holders iter.Seq[*holder]) []*holder {
	return slices.SortedFunc(holders, func(a, b *holder) int { return compareHolders(a.Holder, b.Holder) })
}
