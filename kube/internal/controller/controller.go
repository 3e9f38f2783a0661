package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/mirror"
)

// maxMessage is the API server's limit for an event's text.
const maxMessage = 1024

type reconciler struct {
	client client.Client
	mirror *mirror.Mirror
	events events.EventRecorder
}

// Setup reads the cluster, follows it until ctx ends, and adds the controller to mgr, whose scheme must have our types.
func Setup(ctx context.Context, mgr ctrl.Manager) error {
	m, err := mirror.Start(ctx, mgr.GetConfig())
	if err != nil {
		return err
	}
	r := &reconciler{client: mgr.GetClient(), mirror: m, events: mgr.GetEventRecorder("volkit-controller")}
	options := controller.Options{MaxConcurrentReconciles: 4, SkipNameValidation: new(true)} // a process may run one manager after another
	err = ctrl.NewControllerManagedBy(mgr).WithOptions(options).For(&v1alpha1.StorageClassCapability{}).
		WatchesRawSource(r.source(mirror.StorageClass)).Complete(reconcile.Func(r.class))
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).WithOptions(options).Named("provisionercapability").
		WatchesRawSource(r.source(mirror.Provisioner)).Complete(reconcile.Func(r.provisioner))
}

// source queues the objects of a kind that a change may bear on. It is started only in the leader.
func (r *reconciler) source(kind string) source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		add := func(o *mirror.Object) {
			if o.Ref.Kind == kind {
				queue.Add(ctrl.Request{NamespacedName: client.ObjectKey{Name: o.Ref.Name}})
			}
		}
		r.mirror.Subscribe(func(before, after *mirror.View) {
			all := false
			for _, o := range after.Changed(before) {
				add(o)
				// A StorageClass bears only on itself.
				all = all || o.Ref.Kind != mirror.StorageClass
				// Classes have no status in which to say what is wrong.
				if kind == mirror.StorageClass && o.Fault != nil && o.Capability == nil && after.Get(o.Ref.Kind, o.Ref.Name) != nil {
					r.warn(o, "Invalid", o.Fault.Error())
				}
			}
			if all {
				for o := range after.All() {
					add(o)
				}
			}
		})
		return nil
	})
}

func (r *reconciler) warn(o *mirror.Object, reason, message string) {
	r.events.Eventf(new(o.Ref), nil, corev1.EventTypeWarning, reason, "Check", "%s", convert.Clip(message, maxMessage))
}

// settled drops the errors that come of a copy being behind: the change that it missed brings another turn.
func settled(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remove deletes an object only as it was seen.
func (r *reconciler) remove(ctx context.Context, o client.Object) error {
	if o.GetDeletionTimestamp() != nil {
		return nil
	}
	return settled(r.client.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())}))
}
