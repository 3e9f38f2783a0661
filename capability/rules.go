package capability

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/volkit/volkit/internal/params"
)

// noProvisioner marks a class whose volumes are made by hand.
const noProvisioner = "kubernetes.io/no-provisioner"

// KubeSphere's annotations, which narrow a class and never widen it.
const (
	allowSnapshot = "storageclass.kubesphere.io/allow-snapshot"
	allowClone    = "storageclass.kubesphere.io/allow-clone"
	allowModes    = "storageclass.kubesphere.io/supported-access-modes"
)

// rules is all that can be said about a storage class without its driver.
type rules struct {
	name, driver, fsType string
	parameters           map[string]string // as the driver gets them
	refused              map[Feature]Answer
	written              *Provisioner // may be nil
}

func (x *index) rulesOf(c StorageClass) *rules {
	r := &rules{name: c.Name, driver: c.Driver(), refused: map[Feature]Answer{}}
	r.written = cmp.Or(x.written[c.Provisioner], x.written[r.driver])
	if r.driver == noProvisioner {
		r.refuse("has the provisioner "+noProvisioner+", so its volumes are made by hand: use a class that has a driver",
			Create, List, Capacity, Expand, Modify, Snapshot, SnapshotList, GroupSnapshot)
	}
	v, err := params.Check(c.Provisioner, c.Parameters)
	if err != nil {
		r.refuse("cannot create volumes: "+err.Error(), Create)
	}
	r.fsType = v.FSType
	r.parameters = v.Parameters
	if !c.AllowVolumeExpansion {
		r.refuse("does not allow expansion: set allowVolumeExpansion: true on it, if its driver can expand", Expand)
	}
	r.obeySwitch(c.Annotations, allowClone, Clone)
	r.obeySwitch(c.Annotations, allowSnapshot, Snapshot, GroupSnapshot)
	r.obeyModes(c.Annotations)
	if x.snapshots.byDriver[r.driver] == nil {
		r.refuse(fmt.Sprintf("has no snapshot class for its driver: add a VolumeSnapshotClass with driver %q, if that takes snapshots", r.driver), Snapshot)
	}
	if x.groups.byDriver[r.driver] == nil {
		r.refuse(fmt.Sprintf("has no group snapshot class for its driver: add a VolumeGroupSnapshotClass with driver %q, if that takes group snapshots", r.driver), GroupSnapshot)
	}
	for f, base := range needs {
		if a, ok := r.refused[base]; ok {
			r.refused[f] = a
		}
	}
	return r
}

// refuse keeps the first reason for each feature.
func (r *rules) refuse(why string, features ...Feature) {
	no := Answer{Verdict: No, Reason: fmt.Sprintf("class %q %s", r.name, why)}
	for _, f := range features {
		r.refused[f] = cmp.Or(r.refused[f], no)
	}
}

// obeySwitch takes a malformed value for a no, since it may have been meant as one.
func (r *rules) obeySwitch(annotations map[string]string, key string, features ...Feature) {
	value, ok := annotations[key]
	if !ok {
		return
	}
	if allowed, err := strconv.ParseBool(value); err != nil {
		r.refuse("has a malformed annotation "+key+`: set it to "true" or "false"`, features...)
	} else if !allowed {
		r.refuse("forbids it by the annotation "+key+`: set that to "true", or remove it`, features...)
	}
}

func (r *rules) obeyModes(annotations map[string]string) {
	value, ok := annotations[allowModes]
	if !ok {
		return
	}
	var allowed []*AccessMode // a null must not pass for the zero mode
	malformed := json.Unmarshal([]byte(value), &allowed) != nil || allowed == nil || slices.Contains(allowed, nil)
	for mode := ReadWriteOnce; mode <= ReadWriteMany; mode++ {
		if malformed {
			r.refuse("has a malformed annotation "+allowModes+`: set it to a JSON list of access modes, such as ["ReadWriteOnce"]`, mode.Feature())
		} else if !slices.ContainsFunc(allowed, func(m *AccessMode) bool { return *m == mode }) {
			r.refuse(fmt.Sprintf("does not list %s in the annotation %s: add it there", mode, allowModes), mode.Feature())
		}
	}
}

func (r *rules) refuses(f Feature) bool { return r.refused[f].Verdict == No }

// report is the outcome of asking a driver: what it offers, or else why it could not say.
type report struct {
	offer *Provisioner
	err   error
}

// answer joins the rules with the driver's report.
func (r *rules) answer(f Feature, from report) Answer {
	if no, ok := r.refused[f]; ok {
		return no
	}
	a := r.offered(f, from)
	if base, ok := needs[f]; ok && a.Verdict != No {
		if b := r.offered(base, from); b.rank() < a.rank() {
			return b
		}
	}
	return a
}

// orDescribe is advice for one who only asks. An operation needs the driver itself.
const orDescribe = ", or describe it in a hand-written entry"

// offered joins the driver's report with the hand-written entry.
func (r *rules) offered(f Feature, from report) Answer {
	a := from.offer.lookUp(f, r.fsType)
	if a.Verdict != No {
		if err := from.offer.checkParameters(f, r.parameters); err != nil {
			return Answer{Verdict: No, Reason: fmt.Sprintf("class %q has parameters that its driver refuses: %v", r.name, err), cause: err}
		}
	}
	if !a.definite() {
		if written := r.written.lookUp(f, r.fsType); written.definite() || written.Verdict == Unknown && from.offer == nil {
			return written
		}
	}
	switch {
	case from.err != nil:
		return Answer{Verdict: Unknown, Unreachable: true,
			Reason: fmt.Sprintf("driver %q cannot be asked (%v): start it", r.driver, from.err) + orDescribe}
	case r.driver == noProvisioner:
		return Answer{Verdict: Unknown, Reason: "a class of " + noProvisioner + " has no driver to ask: a hand-written entry would settle it"}
	case !a.definite() && (a.Verdict != Unknown || a.Reason == ""):
		return Answer{Verdict: Unknown, Unreachable: a.Unreachable,
			Reason: fmt.Sprintf("driver %q does not say whether it offers %s: a hand-written entry would settle it", r.driver, f)}
	case a.Reason == "" && a.Verdict == Yes:
		a.Reason = fmt.Sprintf("driver %q offers %s", r.driver, f)
	case a.Reason == "":
		a.Reason = fmt.Sprintf("driver %q does not offer %s: use a class of a driver that does", r.driver, f)
	}
	return a
}

// lookUp gives the zero Answer if p has none, or is nil.
func (p *Provisioner) lookUp(f Feature, fsType string) Answer {
	if p == nil {
		return Answer{}
	}
	overrides, listed := p.Filesystems[fsType]
	if !listed && fsType != "" {
		overrides = p.Filesystems[OtherFilesystems]
	}
	if a, ok := overrides[f]; ok {
		return a
	}
	return p.Features[f]
}

// checkParameters passes a feature whose call is not sent them, and accepts a nil p.
func (p *Provisioner) checkParameters(f Feature, parameters map[string]string) error {
	if p == nil || p.CheckParameters == nil || f != Create && f != Capacity {
		return nil
	}
	return p.CheckParameters(parameters)
}

func (a Answer) definite() bool { return a.Verdict == Yes || a.Verdict == No }

// rank orders answers by how much they permit.
func (a Answer) rank() int {
	switch {
	case a.Verdict == No:
		return 0
	case a.Unreachable:
		return 1
	case a.Verdict != Yes:
		return 2
	}
	return 3
}
