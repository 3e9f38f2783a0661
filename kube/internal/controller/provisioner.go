package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/mirror"
)

// provisioner keeps a ProvisionerCapability's conditions true, and deletes a probed one that is long dead.
func (r *reconciler) provisioner(ctx context.Context, req ctrl.Request) (result ctrl.Result, _ error) {
	o := r.mirror.View().Get(mirror.Provisioner, req.Name)
	if o == nil || o.Capability == nil {
		return result, nil
	}
	p := o.Capability.DeepCopy()
	conditions := &p.Status.Conditions
	var changed bool
	if mirror.Probed(p) {
		silence := time.Since(mirror.LastSeen(p))
		if silence >= convert.DeleteAfter {
			return result, r.remove(ctx, p)
		}
		result.RequeueAfter = convert.DeleteAfter - silence
		changed = meta.RemoveStatusCondition(conditions, v1alpha1.ConditionAccepted)
		// A sidecar that is gone cannot take back its own word.
		if silence >= convert.StaleAfter && meta.IsStatusConditionTrue(*conditions, v1alpha1.ConditionReachable) {
			changed = meta.SetStatusCondition(conditions, metav1.Condition{
				Type: v1alpha1.ConditionReachable, Status: metav1.ConditionUnknown, Reason: "Stale", ObservedGeneration: p.Generation,
				Message: "the heartbeat has stopped: check that the driver's Pod runs, and has the sidecar",
			})
		}
	} else {
		accepted := metav1.Condition{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionTrue, Reason: "Valid", ObservedGeneration: p.Generation}
		if o.Fault != nil {
			accepted.Status, accepted.Reason, accepted.Message = metav1.ConditionFalse, "Invalid", convert.Clip(o.Fault.Error(), maxMessage)
		}
		changed = meta.SetStatusCondition(conditions, accepted)
	}
	if changed {
		if err := settled(r.client.Status().Update(ctx, p)); err != nil {
			return ctrl.Result{}, err
		}
	}
	return result, nil
}
