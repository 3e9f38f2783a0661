package sidecar

import (
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
)

// The resource's limits, which a wordy driver must not make it break.
const maxVersion, maxText = 256, 4096

var (
	ofNode       = []capability.Feature{capability.Stage, capability.Stats, capability.Health}
	ofController = []capability.Feature{capability.Create, capability.Attach, capability.List, capability.Capacity,
		capability.Modify, capability.Snapshot, capability.SnapshotList}
	// ofEither are yes if either service says so, and are never marked Unreachable.
	ofEither = []capability.Feature{capability.ReadWriteOnce.Feature(), capability.ReadWriteOncePod.Feature()}
)

func hasController(answers map[capability.Feature]capability.Answer) bool {
	return slices.ContainsFunc(ofController, func(f capability.Feature) bool { return answers[f].Verdict == capability.Yes })
}

// merge adds one sidecar's offer to what all have learnt. Gaps are always
// filled. An answer is replaced only with insist, and by one who could ask.
func merge(stored v1alpha1.ProvisionerCapabilitySpec, offer *capability.Provisioner, sawController, insist bool) v1alpha1.ProvisionerCapabilitySpec {
	answers := map[capability.Feature]capability.Answer{}
	for f, a := range stored.Answers {
		answers[capability.Feature(f)] = capability.Answer{Verdict: capability.Verdict(a.Answer), Reason: a.Reason, Unreachable: a.Unreachable}
	}
	// Some drivers deny on a node's socket that they have a controller at all.
	nodeHalf := !sawController && hasController(answers)
	half := nodeHalf || offer.Features[capability.Stage].Unreachable || offer.Features[capability.Create].Unreachable
	for f, a := range offer.Features {
		couldAsk := !a.Unreachable && (!nodeHalf || slices.Contains(ofNode, f))
		if slices.Contains(ofEither, f) {
			couldAsk = !half || a.Verdict == capability.Yes
		}
		if old, ok := answers[f]; !ok || old.Unreachable && !a.Unreachable || insist && couldAsk {
			answers[f] = a
		}
	}
	spec := v1alpha1.ProvisionerCapabilitySpec{PluginInfo: v1alpha1.PluginInfo{Name: offer.Name, Version: stored.PluginInfo.Version}}
	if spec.PluginInfo.Version == "" || insist && !nodeHalf {
		spec.PluginInfo.Version = convert.Clip(offer.Version, maxVersion)
	}
	spec.Features, spec.Answers = convert.Answers(answers)
	return spec
}
