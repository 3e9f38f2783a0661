// Package validate is the admission webhook that refuses a claim or a snapshot which its class cannot serve.
//
// Only the catalog's no refuses. Every doubt, and every failure of the webhook's own, is a warning: the driver
// still has the last word, whereas a wrong refusal leaves the user no way on.
package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/volkit/volkit/capability"
)

var (
	claimKind    = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	snapshotKind = schema.GroupKind{Group: "snapshot.storage.k8s.io", Kind: "VolumeSnapshot"}
)

// Handler judges PersistentVolumeClaims and VolumeSnapshots by catalog. It gets a snapshot's source from claims.
func Handler(catalog *capability.Catalog, claims client.Reader) admission.Handler {
	return admission.HandlerFunc(func(ctx context.Context, req admission.Request) admission.Response {
		r, kind := review{catalog: catalog}, schema.GroupKind{Group: req.Kind.Group, Kind: req.Kind.Kind}
		var err error
		switch {
		case kind == claimKind && req.Operation == admissionv1.Create:
			err = r.newClaim(ctx, req)
		case kind == claimKind && req.Operation == admissionv1.Update:
			err = r.changedClaim(ctx, req)
		case kind == snapshotKind && req.Operation == admissionv1.Create:
			err = r.newSnapshot(ctx, req, claims)
		}
		if err != nil {
			r.warnings = append(r.warnings, "not checked: "+err.Error())
		}
		if len(r.refusals) > 0 {
			return admission.Denied(strings.Join(r.refusals, "; "))
		}
		return admission.Allowed("").WithWarnings(r.warnings...)
	})
}

// review gathers what there is to say about one request.
type review struct {
	catalog            *capability.Catalog
	refusals, warnings []string
}

func (r *review) newClaim(ctx context.Context, req admission.Request) error {
	var claim corev1.PersistentVolumeClaim
	if err := json.Unmarshal(req.Object.Raw, &claim); err != nil {
		return err
	}
	var needs, wishes []capability.Feature
	for _, mode := range claim.Spec.AccessModes {
		needs = append(needs, capability.Feature(mode))
	}
	if mode := claim.Spec.VolumeMode; mode != nil && *mode == corev1.PersistentVolumeBlock {
		needs = append(needs, capability.Block)
	}
	// A claim that picks its volume has nothing made for it, though a restored backup may still name a data source.
	if claim.Spec.VolumeName == "" && claim.Spec.Selector == nil {
		switch source(&claim.Spec) {
		case claimKind:
			needs = append(needs, capability.Clone)
		case snapshotKind:
			needs = append(needs, capability.Restore)
		default: // it may yet be bound to a volume that exists
			wishes = append(wishes, capability.Create)
		}
	}
	return r.ask(ctx, &claim, needs, wishes...)
}

func (r *review) changedClaim(ctx context.Context, req admission.Request) error {
	var old, claim corev1.PersistentVolumeClaim
	if err := json.Unmarshal(req.OldObject.Raw, &old); err != nil {
		return err
	}
	if err := json.Unmarshal(req.Object.Raw, &claim); err != nil {
		return err
	}
	// A request may also be raised to the size that the volume has already.
	size := claim.Spec.Resources.Requests.Storage()
	if size.Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 || size.Cmp(*old.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	// Kubernetes grows an offline-only volume once its Pods are gone.
	return r.ask(ctx, &claim, []capability.Feature{capability.Expand}, capability.ExpandOnline)
}

func (r *review) newSnapshot(ctx context.Context, req admission.Request, claims client.Reader) error {
	var snapshot struct {
		Spec struct {
			Class  string `json:"volumeSnapshotClassName"`
			Source struct {
				Claim string `json:"persistentVolumeClaimName"`
			} `json:"source"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(req.Object.Raw, &snapshot); err != nil {
		return err
	}
	if snapshot.Spec.Source.Claim == "" { // it adopts a snapshot that exists
		return nil
	}
	var claim corev1.PersistentVolumeClaim
	if err := claims.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: snapshot.Spec.Source.Claim}, &claim); err != nil {
		return err
	}
	if err := r.ask(ctx, &claim, []capability.Feature{capability.Snapshot}); err != nil || className(&claim) == "" || snapshot.Spec.Class == "" {
		return err
	}
	class, err := r.catalog.StorageClass(className(&claim))
	if err == nil {
		_, err = r.catalog.SnapshotClass(snapshot.Spec.Class, class.Driver())
	}
	return err
}

// ask puts features to the claim's class. A no to a need refuses; any other answer but yes warns.
func (r *review) ask(ctx context.Context, claim *corev1.PersistentVolumeClaim, needs []capability.Feature, wishes ...capability.Feature) error {
	class := className(claim)
	if class == "" { // no class, not the default one: the API server has filled that in by now
		return nil
	}
	for i, f := range slices.Concat(needs, wishes) {
		answer, err := r.catalog.Can(ctx, class, f)
		if err != nil {
			return err
		}
		message := fmt.Sprintf("%s: %s", f, answer)
		switch {
		case answer.Verdict == capability.No && i < len(needs):
			r.refusals = append(r.refusals, message)
		case answer.Verdict != capability.Yes:
			r.warnings = append(r.warnings, message)
		}
	}
	return nil
}

// className prefers the old annotation to the field, as Kubernetes does.
func className(claim *corev1.PersistentVolumeClaim) string {
	if name, ok := claim.Annotations[corev1.BetaStorageClassAnnotation]; ok || claim.Spec.StorageClassName == nil {
		return name
	}
	return *claim.Spec.StorageClassName
}

// source returns the kind of what a claim is filled from. The API server copies dataSource to dataSourceRef.
func source(spec *corev1.PersistentVolumeClaimSpec) (kind schema.GroupKind) {
	if ref := spec.DataSourceRef; ref != nil {
		if kind.Kind = ref.Kind; ref.APIGroup != nil {
			kind.Group = *ref.APIGroup
		}
	}
	return kind
}
