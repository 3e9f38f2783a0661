package sidecar

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/kube/api/v1alpha1"
	"github.com/volkit/volkit/kube/internal/convert"
)

type sidecar struct {
	socket, controller string
	host               string
	client             client.Client
	now                func() time.Time

	driver        string    // its name, once it has answered
	reached       time.Time // when it last did
	sawController bool
	told          *capability.Provisioner // what the object was last brought in line with
	wrote         time.Time               // when that last took a write
	toldDown      bool
}

func (s *sidecar) sockets() []string {
	if s.controller == "" {
		return []string{s.socket}
	}
	return []string{s.socket, s.controller}
}

// round asks the driver once, and publishes the outcome.
func (s *sidecar) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	offer, down := s.ask(ctx)
	if offer != nil {
		s.driver, s.sawController = offer.Name, s.sawController || hasController(offer.Features)
	}
	if down == nil {
		s.reached, s.toldDown = s.now(), false
	}
	if s.driver == "" {
		return down
	}
	return errors.Join(down, s.publish(ctx, offer, down))
}

// ask connects anew, since a plugin's memory would hide a driver that hangs. It may return both an offer and an error.
func (s *sidecar) ask(ctx context.Context) (*capability.Provisioner, error) {
	var failure error
	for _, address := range s.sockets() {
		named, err := csi.Dial(ctx, address)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		_ = named.Close() // it never fails
		p := csi.New(named.GetPluginName(), s.socket, csi.WithController(cmp.Or(s.controller, s.socket)))
		offer, err := p.Capabilities(ctx)
		_ = p.Close()
		if err != nil {
			return nil, err
		}
		// A lone socket may serve either half of a driver. Of two, each must serve its own.
		node, controller := offer.Features[capability.Stage], offer.Features[capability.Create]
		if node.Unreachable && controller.Unreachable || s.controller != "" {
			err = errors.Join(unreached(node), unreached(controller))
		}
		return offer, err
	}
	return nil, failure
}

func unreached(a capability.Answer) error {
	if !a.Unreachable {
		return nil
	}
	return errors.New(a.Reason)
}

// publish writes on the version that it read, so of several sidecars one wins, and the others look again.
func (s *sidecar) publish(ctx context.Context, offer *capability.Provisioner, down error) error {
	name, pcap := objectName(s.driver), &v1alpha1.ProvisionerCapability{}
	err := s.client.Get(ctx, client.ObjectKey{Name: name}, pcap)
	switch {
	case apierrors.IsNotFound(err) && offer == nil:
		return nil // the controller deletes what has long been down
	case apierrors.IsNotFound(err):
		pcap.Name, pcap.Labels = name, map[string]string{v1alpha1.LabelProbed: "true"}
		err = nil
	case err == nil && pcap.Labels[v1alpha1.LabelProbed] != "true":
		return fmt.Errorf("ProvisionerCapability %q is hand-written, and is left alone: delete it, or label it %s=true, to have it probed", name, v1alpha1.LabelProbed)
	}
	if err == nil && offer != nil {
		err = s.writeSpec(ctx, pcap, offer)
	}
	if err == nil {
		err = s.writeStatus(ctx, pcap, down)
	}
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: bind the Pod's service account to the sidecar's ClusterRole", err)
	case meta.IsNoMatchError(err):
		return fmt.Errorf("%w: install volkit's CustomResourceDefinitions", err)
	}
	return err
}

func (s *sidecar) writeSpec(ctx context.Context, pcap *v1alpha1.ProvisionerCapability, offer *capability.Provisioner) (err error) {
	insist := !reflect.DeepEqual(offer, s.told) || s.now().Sub(s.wrote) >= convert.Heartbeat
	spec := merge(pcap.Spec, offer, s.sawController, insist)
	if !reflect.DeepEqual(spec, pcap.Spec) {
		if pcap.Spec = spec; pcap.ResourceVersion == "" {
			err = s.client.Create(ctx, pcap)
		} else {
			err = s.client.Update(ctx, pcap)
		}
		if err != nil {
			return err
		}
		s.wrote = s.now()
	}
	s.told = offer
	return nil
}

func (s *sidecar) writeStatus(ctx context.Context, pcap *v1alpha1.ProvisionerCapability, down error) error {
	status := &pcap.Status
	last := cmp.Or(status.LastReached, &metav1.Time{}).Time
	age := s.now().Sub(last)
	condition := metav1.Condition{Type: v1alpha1.ConditionReachable, Status: metav1.ConditionTrue, Reason: "Answered",
		Message: "the driver answers", LastTransitionTime: metav1.NewTime(s.now())}
	due := age >= convert.Heartbeat || !meta.IsStatusConditionTrue(status.Conditions, condition.Type)
	if down != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "NoAnswer", convert.Clip(fmt.Sprintf("on %s: %v", s.host, down), maxText)
		// Once another sidecar has taken it back, it is repeated only if that one misses its heartbeat.
		due = !meta.IsStatusConditionFalse(status.Conditions, condition.Type) && (!s.toldDown || age >= convert.Heartbeat+3*interval)
	}
	if due {
		if s.reached.After(last) {
			status.LastReached = new(metav1.NewTime(s.reached))
		}
		meta.SetStatusCondition(&status.Conditions, condition)
		if err := s.client.Status().Update(ctx, pcap); err != nil {
			return err
		}
	}
	s.toldDown = down != nil
	return nil
}

var (
	hashed   = regexp.MustCompile(`-[0-9a-f]{32}$`)
	unusable = regexp.MustCompile(`[^a-z0-9]+`)
)

// objectName is the driver's name if that is valid, and cannot be what another driver's name is turned into.
func objectName(driver string) string {
	if len(validation.IsDNS1123Subdomain(driver)) == 0 && !hashed.MatchString(driver) {
		return driver
	}
	stem := strings.Trim(convert.Clip(unusable.ReplaceAllString(strings.ToLower(driver), "-"), 63), "-")
	return fmt.Sprintf("%s-%.16x", cmp.Or(stem, "driver"), sha256.Sum256([]byte(driver)))
}
