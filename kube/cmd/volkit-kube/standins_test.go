//go:build kubelet && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/csi"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/volume"
)

// standIns do the least that the standard sidecars do, by the names of the containers that they run in.
// They get those containers' arguments, mounts, confinement and account.
var standIns = map[string]func(context.Context, *csi.Plugin) error{
	"registrar":   register,
	"provisioner": provision,
	"liveness":    serveHealth,
}

func init() {
	for name, job := range standIns {
		programs[name] = func() {
			ctx := ctrl.SetupSignalHandler()
			var driver *csi.Plugin
			err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				var err error
				driver, err = csi.Dial(ctx, argument("csi-address"))
				return err == nil, nil
			})
			if err == nil {
				err = job(ctx, driver)
			}
			if ctx.Err() == nil {
				log.Fatal(err)
			}
		}
	}
}

func argument(name string) string {
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	panic("the container has no --" + name)
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	driver string
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: r.driver, Endpoint: argument("kubelet-registration-path"), SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (*registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	log.Print(s)
	return &registration.RegistrationStatusResponse{}, nil
}

func register(ctx context.Context, driver *csi.Plugin) error {
	listener, err := socket.Listen(ctx, "/registration/"+driver.GetPluginName()+"-reg.sock")
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, &registrar{driver: driver.GetPluginName()})
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}

func serveHealth(ctx context.Context, driver *csi.Plugin) error {
	server := &http.Server{Addr: net.JoinHostPort(nodeAddress, argument("health-port"))}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := driver.Ping(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return server.ListenAndServe()
}

// provision makes a volume for each claim that the scheduler has put on this node, and deletes those that are released.
func provision(ctx context.Context, driver *csi.Plugin) error {
	api, err := client.New(ctrl.GetConfigOrDie(), client.Options{})
	if err != nil {
		return err
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var claims corev1.PersistentVolumeClaimList
		var volumes corev1.PersistentVolumeList
		err := errors.Join(api.List(ctx, &claims), api.List(ctx, &volumes))
		for _, claim := range claims.Items {
			if claim.Spec.VolumeName == "" && claim.Annotations["volume.kubernetes.io/selected-node"] == os.Getenv("NODE_NAME") {
				err = errors.Join(err, createVolume(ctx, api, driver, &claim))
			}
		}
		for _, pv := range volumes.Items {
			if pv.Status.Phase == corev1.VolumeReleased {
				err = errors.Join(err, deleteVolume(ctx, api, driver, &pv))
			}
		}
		if err != nil {
			log.Print(err)
		}
	}, 250*time.Millisecond)
	return nil
}

func createVolume(ctx context.Context, api client.Client, driver *csi.Plugin, claim *corev1.PersistentVolumeClaim) error {
	var class storagev1.StorageClass
	if err := api.Get(ctx, client.ObjectKey{Name: *claim.Spec.StorageClassName}, &class); err != nil {
		return err
	}
	node, err := driver.NodeInfo(ctx)
	if err != nil {
		return err
	}
	name := fmt.Sprint("pvc-", claim.UID)
	made, err := driver.CreateVolume(ctx, volume.CreateVolumeRequest{
		Name: name, Parameters: class.Parameters, Topology: node.Topology,
		Spec: &volume.Spec{
			Driver: class.Provisioner, AccessMode: volume.ReadWriteOnce,
			Block: *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock, Capacity: claim.Spec.Resources.Requests.Storage().Value(),
		},
	})
	if err != nil {
		return err
	}
	attributes := map[string]string{"storage.kubernetes.io/csiProvisionerIdentity": "stand-in"}
	maps.Copy(attributes, made.Attributes)
	var where corev1.NodeSelectorTerm
	for key, value := range made.Topology[0] {
		where.MatchExpressions = append(where.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	return client.IgnoreAlreadyExists(api.Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": class.Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
			Capacity:     corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(made.Size, resource.BinarySI)},
			ClaimRef:     &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{where}}},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: class.Provisioner, VolumeHandle: made.Handle, VolumeAttributes: attributes},
			},
		},
	}))
}

func deleteVolume(ctx context.Context, api client.Client, driver *csi.Plugin, pv *corev1.PersistentVolume) error {
	spec := &volume.Spec{Driver: pv.Spec.CSI.Driver, Handle: pv.Spec.CSI.VolumeHandle}
	if err := driver.DeleteVolume(ctx, volume.DeleteVolumeRequest{Spec: spec}); err != nil {
		return err
	}
	return client.IgnoreNotFound(api.Delete(ctx, pv))
}
