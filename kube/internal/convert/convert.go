// Package convert translates between volkit's types and the cluster's, and holds what the programs must agree on.
package convert

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
)

// The life of a probed ProvisionerCapability.
const (
	// Heartbeat is how often a sidecar records that it still reaches its driver.
	Heartbeat = 10 * time.Minute
	// StaleAfter is how long after the last heartbeat the driver counts as unreachable.
	StaleAfter = 30 * time.Minute
	// DeleteAfter is how long after the last heartbeat the controller deletes the object.
	DeleteAfter = 7 * 24 * time.Hour
)

// maxReason is the CRDs' limit.
const maxReason = 4096

// Scheme returns a new scheme with Kubernetes' types and ours.
func Scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(s))
	utilruntime.Must(v1alpha1.AddToScheme(s))
	return s
}

// Answers returns the short and the long form of answers, exactly as the API server will give them back.
func Answers(answers map[capability.Feature]capability.Answer) (v1alpha1.Features, map[string]v1alpha1.Answer) {
	long := make(map[string]v1alpha1.Answer, len(answers))
	for f, a := range answers {
		if a.Verdict != capability.Yes && a.Verdict != capability.No {
			a.Verdict = capability.Unknown
		}
		long[string(f)] = v1alpha1.Answer{Answer: string(a.Verdict), Reason: Clip(a.Reason, maxReason), Unreachable: a.Unreachable}
	}
	flag := func(f capability.Feature) *bool {
		if v := answers[f].Verdict; v == capability.Yes || v == capability.No {
			return new(v == capability.Yes)
		}
		return nil
	}
	mode := "UNKNOWN"
	if online := flag(capability.ExpandOnline); online != nil && answers[capability.Expand].Verdict == capability.Yes {
		mode = "OFFLINE"
		if *online {
			mode = "ONLINE"
		}
	}
	return v1alpha1.Features{
		Topology: flag(capability.Topology),
		Volume: v1alpha1.VolumeFeatures{
			Create:     flag(capability.Create),
			Attach:     flag(capability.Attach),
			List:       flag(capability.List),
			Clone:      flag(capability.Clone),
			Stats:      flag(capability.Stats),
			ExpandMode: mode,
		},
		Snapshot: v1alpha1.SnapshotFeatures{Create: flag(capability.Snapshot), List: flag(capability.SnapshotList)},
	}, long
}

// Clip returns at most limit bytes of text, as valid UTF-8: JSON would change anything else.
func Clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
