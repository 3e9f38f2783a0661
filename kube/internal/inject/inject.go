// Package inject is the mutating webhook that adds the sidecar to a driver's Pod.
//
// A Pod asks for it with any of these annotations, all under storage.volkit.dev/. The first is usually enough.
//
//	socket             The driver's socket: /csi/csi.sock or unix:///csi/csi.sock.
//	                   Default: csi.sock in the mount path.
//	socket-volume      The Pod's volume that holds it.
//	                   Default: the one that a container mounts closest above the socket.
//	socket-mount-path  Where that volume is mounted. Default: where that container has it.
//	controller-socket  The controller's socket, if the Pod has a second one. It is in
//	                   the same volume, or in another that a container mounts above it.
//	run-as-user        The sidecar's numeric user. Default: see below.
//
// The Pod gets a last container, volkit-sidecar, unless it has one of that name. It has the volume read-only at the
// same path, no capabilities and a read-only root, and these arguments, in which $ is written $$ to stay text:
//
//	sidecar --socket=PATH [--controller-socket=PATH]
//
// Usually only its owner may connect to a socket, so the sidecar runs as the user of the container that mounts the
// volume. If the Pod names none, that is taken to be root, unless runAsNonRoot is set. A driver whose
// image alone names another user needs run-as-user.
//
// The webhook calls nothing and grants nothing. The sidecar uses the Pod's service account,
// which an administrator must bind to the sidecar's role.
//
// No Pod is ever refused, since its driver would run without the sidecar. One that cannot have it
// is admitted as it is, with a warning and the reason in storage.volkit.dev/injection-error.
package inject

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	containerName = "volkit-sidecar"

	prefix        = "storage.volkit.dev/"
	keySocket     = prefix + "socket"
	keyVolume     = prefix + "socket-volume"
	keyMountPath  = prefix + "socket-mount-path"
	keyController = prefix + "controller-socket"
	keyUser       = prefix + "run-as-user"
	keyError      = prefix + "injection-error"

	// maxValue bounds an annotation, and with it the messages that quote one.
	maxValue = 512
)

var keys = []string{keySocket, keyVolume, keyMountPath, keyController, keyUser}

// Handler adds a sidecar that runs image to the Pods that ask for one.
func Handler(image string) admission.Handler {
	return admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		if req.Operation != admissionv1.Create || req.Kind.Group != "" || req.Kind.Kind != "Pod" {
			return admission.Allowed("")
		}
		var pod corev1.Pod
		if err := json.Unmarshal(req.Object.Raw, &pod); err != nil {
			return admission.Allowed("").WithWarnings("no volkit sidecar: cannot read the Pod: " + err.Error())
		}
		return respond(&pod, image)
	})
}

// respond patches single paths: a diff of the decoded Pod would drop the fields that this build does not know.
func respond(pod *corev1.Pod, image string) admission.Response {
	asked, err := checkAnnotations(pod.Annotations)
	if !asked || slices.ContainsFunc(containers(pod), func(c corev1.Container) bool { return c.Name == containerName }) {
		return admission.Allowed("")
	}
	var c corev1.Container
	if err == nil {
		c, err = sidecar(pod, image)
	}
	errorPath := "/metadata/annotations/" + strings.ReplaceAll(keyError, "/", "~1")
	if err != nil {
		return admission.Patched("", jsonpatch.NewOperation("add", errorPath, err.Error())).WithWarnings("no volkit sidecar: " + err.Error())
	}
	patch := []jsonpatch.Operation{jsonpatch.NewOperation("add", "/spec/containers/-", c)}
	if _, stale := pod.Annotations[keyError]; stale {
		patch = append(patch, jsonpatch.NewOperation("remove", errorPath, nil))
	}
	return admission.Patched("", patch...)
}

// checkAnnotations reports whether any asks for the sidecar, which a misspelt one does too.
func checkAnnotations(annotations map[string]string) (asked bool, err error) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if !strings.HasPrefix(key, prefix) || key == keyError {
			continue
		}
		if !slices.Contains(keys, key) {
			return true, fmt.Errorf("unknown annotation %.100q: use %s", key, strings.Join(keys, ", "))
		}
		if n := len(annotations[key]); n == 0 || n > maxValue {
			return true, fmt.Errorf("%s has %d bytes: give 1 to %d, or leave it out", key, n, maxValue)
		}
		asked = true
	}
	return asked, nil
}

// checkPod refuses the Pods in which the sidecar would fail, or do harm.
func checkPod(pod *corev1.Pod) error {
	spec := &pod.Spec
	switch {
	case len(spec.Containers) == 0:
		return errors.New("the Pod has no container: add the driver's")
	case pod.Annotations[corev1.MirrorPodAnnotationKey] != "":
		return errors.New("a static Pod cannot be changed: add the sidecar to its file")
	case spec.OS != nil && spec.OS.Name == corev1.Windows || spec.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows):
		return errors.New("the sidecar needs Linux: annotate one of the driver's Linux Pods")
	case spec.RestartPolicy != "" && spec.RestartPolicy != corev1.RestartPolicyAlways:
		return errors.New("the sidecar would keep the Pod from ever finishing: annotate one whose restartPolicy is Always")
	case spec.AutomountServiceAccountToken != nil && !*spec.AutomountServiceAccountToken:
		return errors.New("the sidecar needs the Pod's service account: remove automountServiceAccountToken: false")
	}
	return nil
}

// containers includes the init containers, as a driver may be a restartable one.
func containers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
}
