package controller

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/mirror"
)

// class makes the StorageClassCapability of a name agree with the catalog.
func (r *reconciler) class(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	have := &v1alpha1.StorageClassCapability{}
	err := r.client.Get(ctx, req.NamespacedName, have)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	exists := err == nil
	class := r.mirror.View().Get(mirror.StorageClass, req.Name)
	table, err := r.mirror.Catalog.Table(ctx, req.Name)
	if class == nil || err != nil { // the only error is that there is no such class
		if exists {
			return ctrl.Result{}, r.remove(ctx, have)
		}
		return ctrl.Result{}, nil
	}

	want := have.DeepCopy()
	want.Name = req.Name
	// Blocking the owner's deletion would take a right over StorageClasses.
	want.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: class.Ref.APIVersion, Kind: class.Ref.Kind, Name: class.Ref.Name, UID: class.Ref.UID, Controller: new(true),
	}}
	want.Spec.Provisioner = table.Provisioner
	want.Spec.Features, want.Spec.Answers = convert.Answers(table.Features)
	switch {
	case !exists:
		err = r.client.Create(ctx, want)
	case !equality.Semantic.DeepEqual(have, want):
		err = r.client.Update(ctx, want)
	default:
		return ctrl.Result{}, nil
	}
	if apierrors.IsAlreadyExists(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil // the cache is behind
	} else if err != nil {
		return ctrl.Result{}, settled(err)
	}
	known := faults(have.Spec.Answers)
	for message, reason := range faults(want.Spec.Answers) {
		if known[message] == "" {
			r.warn(class, reason, message)
		}
	}
	return ctrl.Result{}, nil
}

// faults picks the answers that come of a mistake or an outage rather than a choice, and gives each an event's reason.
// The text has to be matched: an answer, in the catalog and in the cluster, has no code for its cause.
func faults(answers map[string]v1alpha1.Answer) map[string]string {
	found := map[string]string{}
	for _, a := range answers {
		switch {
		case a.Unreachable:
			found[a.Reason] = "DriverUnreachable"
		case a.Answer != string(capability.No):
		case strings.Contains(a.Reason, "has a malformed annotation"):
			found[a.Reason] = "MalformedAnnotation"
		case strings.Contains(a.Reason, "cannot create volumes:"):
			found[a.Reason] = "InvalidParameters"
		}
	}
	return found
}
