package manager

import (
	"cmp"
	"slices"

	"github.com/volkit/volkit/manager/internal/record"
)

// Finished is owed work that a Reconcile or a Prune has done on a volume or a snapshot.
type Finished struct {
	Kind AssetKind `json:"kind"`
	Name string    `json:"name"`
	// Outcome is "created", "deleted", "expanded", "staged" or "cleaned up".
	Outcome string `json:"outcome"`
}

func compareFinished(a, b Finished) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Outcome, b.Outcome))
}

// finished tells what the steps of an operation that succeeded have done, as far as its holders do not.
func (op *operation) finished() (work []Finished) {
	took := func(steps ...string) bool {
		return slices.ContainsFunc(steps, func(step string) bool { return slices.Contains(op.taken, step) })
	}
	add := func(outcome string) {
		work = append(work, Finished{Kind: KindVolume, Name: specName(op.usage.Spec), Outcome: outcome})
	}
	if took("expand", "node-expand") {
		add("expanded")
	}
	switch {
	case len(op.report.Released) > 0 || len(op.report.Repaired) > 0:
	case took("attach", "stage"):
		add("staged")
	case took("unpublish", "unstage", "detach"):
		add("cleaned up")
	}
	return work
}

// finished tells what has become of an asset that was unfinished.
func (a assetFacts) finished() []Finished {
	work := Finished{Kind: AssetKind(a.Kind), Name: a.Name, Outcome: "deleted"}
	switch {
	case a.gone:
	case a.Phase == record.Ready:
		work.Outcome = "created"
	default:
		return nil
	}
	return []Finished{work}
}
