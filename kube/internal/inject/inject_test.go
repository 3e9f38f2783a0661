package inject

import (
	"encoding/json"
	"strings"
	"testing"

	patcher "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

type notes = map[string]string

func driverPod(annotations notes, change func(*corev1.PodSpec)) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		Volumes: []corev1.Volume{{Name: "lib"}, {Name: "plugin"}, {Name: "ctl"}, {Name: "spare"}},
		Containers: []corev1.Container{{Name: "driver", VolumeMounts: []corev1.VolumeMount{
			{Name: "lib", MountPath: "/lib", MountPropagation: new(corev1.MountPropagationBidirectional)},
			{Name: "plugin", MountPath: "/lib/csi/", SubPath: "ebs"},
			{Name: "ctl", MountPath: "/ctl"},
		}}},
	}}
	pod.Annotations = annotations
	if change != nil {
		change(&pod.Spec)
	}
	return pod
}

func request(op admissionv1.Operation, raw []byte) (req admission.Request) {
	req.Operation, req.Kind.Kind, req.Object.Raw = op, "Pod", raw
	return req
}

func admitRaw(t *testing.T, raw []byte) ([]byte, admission.Response) {
	resp := Handler("volkit:1").Handle(t.Context(), request(admissionv1.Create, raw))
	require.True(t, resp.Allowed)
	if len(resp.Patches) == 0 {
		return raw, resp
	}
	text, err := json.Marshal(resp.Patches)
	require.NoError(t, err)
	patch, err := patcher.DecodePatch(text)
	require.NoError(t, err)
	raw, err = patch.Apply(raw)
	require.NoError(t, err)
	return raw, resp
}

func admit(t *testing.T, pod *corev1.Pod) (*corev1.Pod, admission.Response) {
	raw, err := json.Marshal(pod)
	require.NoError(t, err)
	raw, resp := admitRaw(t, raw)
	var out corev1.Pod
	require.NoError(t, json.Unmarshal(raw, &out))
	return &out, resp
}

func TestInference(t *testing.T) {
	for _, c := range []struct {
		given        notes
		args, mounts string
	}{
		{notes{keySocket: "unix:///lib/csi/a.sock"}, "--socket=/lib/csi/a.sock", "plugin:ebs:/lib/csi"},
		{notes{keySocket: "/lib/csi2/a.sock"}, "--socket=/lib/csi2/a.sock", "lib::/lib"},
		{notes{keyVolume: "ctl"}, "--socket=/ctl/csi.sock", "ctl::/ctl"},
		{notes{keyMountPath: "/ctl/"}, "--socket=/ctl/csi.sock", "ctl::/ctl"},
		{notes{keySocket: "/x/s", keyVolume: "plugin", keyMountPath: "/x"}, "--socket=/x/s", "plugin:ebs:/x"},
		{notes{keyVolume: "spare", keyMountPath: "/x", keyController: "/x/c"}, "--socket=/x/csi.sock --controller-socket=/x/c", "spare::/x"},
		{notes{keySocket: "/ctl/n", keyController: "/ctl/c"}, "--socket=/ctl/n --controller-socket=/ctl/c", "ctl::/ctl"},
		{notes{keySocket: "/lib/n", keyController: "/ctl/c"}, "--socket=/lib/n --controller-socket=/ctl/c", "lib::/lib ctl::/ctl"},
		{notes{keySocket: "/lib/n", keyController: "/lib/csi/c"}, "--socket=/lib/n --controller-socket=/lib/csi/c", "lib::/lib plugin:ebs:/lib/csi"},
		{notes{keySocket: "/ctl/$(HOME)", keyController: "/ctl/$$(A)", keyError: "old"}, "--socket=/ctl/$$(HOME) --controller-socket=/ctl/$$$$(A)", "ctl::/ctl"},
	} {
		t.Run(c.args, func(t *testing.T) {
			pod, resp := admit(t, driverPod(c.given, nil))
			require.Empty(t, resp.Warnings)
			require.Len(t, pod.Spec.Containers, 2)
			got := pod.Spec.Containers[1]
			assert.Equal(t, "volkit:1", got.Image)
			assert.Equal(t, strings.Fields("sidecar "+c.args), got.Args)
			var mounts []string
			for _, m := range got.VolumeMounts {
				assert.True(t, m.ReadOnly && m.MountPropagation == nil)
				mounts = append(mounts, m.Name+":"+m.SubPath+":"+m.MountPath)
			}
			assert.Equal(t, strings.Fields(c.mounts), mounts)
			assert.NotContains(t, pod.Annotations, keyError)

			_, resp = admit(t, pod)
			assert.Empty(t, resp.Patches, "on reinvocation")
		})
	}
}

func TestBadInputLeavesTheDriverAlone(t *testing.T) {
	good := notes{keySocket: "/ctl/s"}
	for want, pod := range map[string]*corev1.Pod{
		"unknown annotation":   driverPod(notes{prefix + "sokcet": "/ctl/s"}, nil),
		"has 0 bytes":          driverPod(notes{keySocket: ""}, nil),
		"has 9000 bytes":       driverPod(notes{keyVolume: strings.Repeat("a", 9000)}, nil),
		"not a UNIX socket":    driverPod(notes{keySocket: "csi.sock"}, nil),
		"too long":             driverPod(notes{keyVolume: "ctl", keyMountPath: "/" + strings.Repeat("a", 100)}, nil),
		"control character":    driverPod(notes{keySocket: "/ctl/a\nb"}, nil),
		"a path below /":       driverPod(notes{keyVolume: "ctl", keyMountPath: "/"}, nil),
		"no such volume":       driverPod(notes{keySocket: "/ctl/s", keyVolume: "nope"}, nil),
		"is not below":         driverPod(notes{keySocket: "/ctl/../s", keyMountPath: "/ctl"}, nil),
		"no container mounts":  driverPod(notes{keySocket: "/run/s"}, nil),
		keyController + ": no": driverPod(notes{keySocket: "/ctl/s", keyController: "/run/s"}, nil),
		"socket is missing":    driverPod(notes{keyUser: "1"}, nil),
		"number of the user":   driverPod(notes{keySocket: "/ctl/s", keyUser: "-1"}, nil),
		"runAsNonRoot": driverPod(notes{keySocket: "/ctl/s", keyUser: "0"}, func(s *corev1.PodSpec) {
			s.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true)}
		}),
		"are both mounted": driverPod(good, func(s *corev1.PodSpec) {
			s.InitContainers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "spare", MountPath: "/ctl"}}}}
		}),
		"subPathExpr":      driverPod(good, func(s *corev1.PodSpec) { s.Containers[0].VolumeMounts[2].SubPathExpr = "$(A)" }),
		"has no container": driverPod(good, func(s *corev1.PodSpec) { s.Containers = nil }),
		"needs Linux":      driverPod(good, func(s *corev1.PodSpec) { s.OS = &corev1.PodOS{Name: corev1.Windows} }),
		"ever finishing":   driverPod(good, func(s *corev1.PodSpec) { s.RestartPolicy = corev1.RestartPolicyNever }),
		"service account":  driverPod(good, func(s *corev1.PodSpec) { s.AutomountServiceAccountToken = new(false) }),
		"static Pod":       driverPod(notes{keySocket: "/ctl/s", corev1.MirrorPodAnnotationKey: "x"}, nil),
	} {
		t.Run(want, func(t *testing.T) {
			got, resp := admit(t, pod)
			assert.Equal(t, pod.Spec, got.Spec)
			assert.Contains(t, got.Annotations[keyError], want)
			assert.Equal(t, []string{"no volkit sidecar: " + got.Annotations[keyError]}, resp.Warnings)
		})
	}
}

func TestSecurity(t *testing.T) {
	for name, c := range map[string]struct {
		pod        corev1.PodSecurityContext
		driver     corev1.SecurityContext
		annotation string
		user       *int64
		nonRoot    bool
	}{
		"a root-owned socket":  {driver: corev1.SecurityContext{Privileged: new(true)}, user: new(int64(0))},
		"the Pod's user":       {pod: corev1.PodSecurityContext{RunAsUser: new(int64(7))}, user: new(int64(7)), nonRoot: true},
		"the driver's user":    {pod: corev1.PodSecurityContext{RunAsUser: new(int64(7))}, driver: corev1.SecurityContext{RunAsUser: new(int64(0))}, user: new(int64(0))},
		"root is not allowed":  {pod: corev1.PodSecurityContext{RunAsNonRoot: new(true)}, nonRoot: true},
		"the annotation's say": {annotation: "9", user: new(int64(9)), nonRoot: true},
	} {
		t.Run(name, func(t *testing.T) {
			pod := driverPod(notes{keySocket: "/ctl/s"}, func(s *corev1.PodSpec) { s.SecurityContext, s.Containers[0].SecurityContext = &c.pod, &c.driver })
			if c.annotation != "" {
				pod.Annotations[keyUser] = c.annotation
			}
			pod, _ = admit(t, pod)
			assert.Equal(t, &corev1.SecurityContext{
				RunAsUser: c.user, RunAsNonRoot: &c.nonRoot, AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			}, pod.Spec.Containers[1].SecurityContext)
			assert.Equal(t, "32Mi", pod.Spec.Containers[1].Resources.Requests.Memory().String())
		})
	}
}

func TestOnlyTheContainerIsAdded(t *testing.T) {
	raw := []byte(`{"metadata":{"annotations":{"storage.volkit.dev/socket":"/csi/s"}},"spec":{"future":1,"resources":{},
		"containers":[{"name":"d","future":2,"volumeMounts":[{"name":"v","mountPath":"/csi"}]}]}}`)
	got, resp := admitRaw(t, raw)
	require.Len(t, resp.Patches, 1)
	assert.Equal(t, "/spec/containers/-", resp.Patches[0].Path)
	assert.Contains(t, string(got), `"future":1`)
	assert.Contains(t, string(got), `"future":2`)
	assert.NotContains(t, string(got), "requests", "the Pod has a budget of its own")

	assert.Empty(t, Handler("i").Handle(t.Context(), request(admissionv1.Update, raw)).Patches)
	_, resp = admit(t, driverPod(notes{"other": "x"}, nil))
	assert.Equal(t, admission.Allowed(""), resp)
	_, resp = admitRaw(t, []byte(`{"spec":3}`))
	assert.Contains(t, resp.Warnings[0], "cannot read the Pod")
}
