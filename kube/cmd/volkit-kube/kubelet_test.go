//go:build kubelet && linux

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/volkit/volkit/kube/api/v1alpha1"
)

const (
	mib = 1 << 20
	// disk stands for a second disk, on the node and in the driver's Pod.
	disk = "/var/lib/disk"
)

func TestKubelet(t *testing.T) {
	if !inNamespaces(t) {
		return
	}
	// One of these is in the name of the file behind each of the test's loop devices.
	marks := []string{rand.Text()}
	t.Cleanup(func() {
		for _, device := range loops(marks) {
			shell(t, `losetup -d "$1"`, device)
		}
	})
	c, ctx, began := startNode(t), t.Context(), time.Now()
	step := func(text string) { t.Logf("%3.0fs: %s", time.Since(began).Seconds(), text) }
	markVolumes := func() {
		var volumes corev1.PersistentVolumeList
		require.NoError(t, c.List(context.WithoutCancel(ctx), &volumes))
		for _, pv := range volumes.Items {
			marks = append(marks, pv.Name, pv.Spec.CSI.VolumeHandle)
		}
	}
	t.Cleanup(markVolumes)
	t.Cleanup(c.logEvents)

	step("the webhook and the controller start beside the node")
	c.apply(render(t, deploy))
	c.run(c.pod("Deployment", "volkit-system", "volkit-webhook"), map[string]string{"tls": c.serving.LocalServingCertDir})
	c.run(c.pod("Deployment", "volkit-system", "volkit-controller"), nil)

	step("kubelet runs the driver's Pod, and its sidecar publishes")
	c.apply(driverManifests(t))
	driver := c.driverPod("")
	require.Equal(t, "volkit-sidecar", driver.Spec.Containers[len(driver.Spec.Containers)-1].Name)
	eventually(t, func(t *assert.CollectT) {
		var sccap v1alpha1.StorageClassCapability
		require.NoError(t, c.Get(ctx, client.ObjectKey{Name: "volkit-image"}, &sccap))
		for _, feature := range []string{"create", "clone", "stage", "stats"} {
			require.Equal(t, "yes", sccap.Spec.Answers[feature].Answer, feature)
		}
	})

	step("Pods get their volumes")
	c.create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: pooled}, provisioner: image.volkit,
		volumeBindingMode: WaitForFirstConsumer, parameters: {dir: %s/%s, poolSize: 400Mi, reserve: "true"}}`, disk, marks[0])
	const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: default},
		spec: {storageClassName: %s, volumeMode: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}`
	c.create(claim, "shared", "volkit-image", "Filesystem", "320Mi")
	c.create(claim, "raw", "volkit-image", "Block", "16Mi")
	c.create(claim, "pooled", "pooled", "Filesystem", "32Mi")
	const (
		files  = "volumeMounts: [{name: v, mountPath: /data}], securityContext: {runAsUser: 1000}"
		device = "volumeDevices: [{name: v, devicePath: /dev/disk}]"
		pod    = `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default}, spec: {
			hostNetwork: true, tolerations: [{operator: Exists}], terminationGracePeriodSeconds: 1, securityContext: {fsGroup: 2000},
			volumes: [{name: v, persistentVolumeClaim: {claimName: %s}}], containers: [{name: main, image: "localhost/busybox:dev", %s}]}}`
	)
	c.create(pod, "a", "shared", files)
	c.create(pod, "b", "shared", files)
	c.create(pod, "raw", "raw", device)
	c.create(pod, "pooled", "pooled", files)
	c.exec("a", "echo one >/data/file")
	require.Equal(t, "one\n1000:2000", c.exec("b", "cat /data/file; stat -c %u:%g /data/file"))
	c.exec("raw", "echo one | dd of=/dev/disk conv=fsync")
	c.exec("pooled", "echo one >/data/file")
	markVolumes()
	require.Len(t, loops(marks), 5, "one for each volume, the pool's, and kubelet's own over the block volume")

	step("kubelet measures them")
	eventually(t, func(t *assert.CollectT) {
		require.EqualValues(t, 16*mib, *measured(t, "raw").CapacityBytes)
		require.Positive(t, *measured(t, "a").InodesUsed)
	})
	require.NotContains(t, shell(t, "cat /var/log/pods/volkit-image_*/driver/*.log"), "failed")

	step("the driver is killed, and then its Pod is replaced")
	killed := containerID(t, driver, "driver")
	shell(t, `ctr -n k8s.io tasks kill -s KILL "$1"`, killed)
	c.exec("b", "echo two >>/data/file; sync /data/file")
	eventually(t, func(t *assert.CollectT) {
		require.NoError(t, c.Get(ctx, client.ObjectKeyFromObject(driver), driver))
		require.NotEqual(t, killed, containerID(t, driver, "driver"))
	})
	require.NoError(t, c.Delete(ctx, driver))
	c.driverPod(driver.Name)

	step("the Pods have kept their volumes, and new ones get them too")
	c.exec("a", "echo three >>/data/file; dd if=/dev/zero of=/data/big bs=1M count=100 conv=fsync")
	c.exec("pooled", "echo two >>/data/file; dd if=/dev/zero of=/data/big bs=1M count=16 conv=fsync")
	require.Equal(t, "one", c.exec("raw", "head -c 3 /dev/disk"))
	c.create(pod, "late", "shared", files)
	require.Equal(t, "one\ntwo\nthree", c.exec("late", "cat /data/file"))
	eventually(t, func(t *assert.CollectT) {
		require.Greater(t, *measured(t, "late").UsedBytes, uint64(100*mib))
		require.Greater(t, *measured(t, "pooled").UsedBytes, uint64(16*mib))
	})
	require.Len(t, loops(marks), 5, "the new driver has attached nothing a second time")

	step("without Pods nothing is mounted, and the data stays")
	idle := func() {
		require.NoError(t, c.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace("default")))
		eventually(t, func(t *assert.CollectT) {
			var pods corev1.PodList
			require.NoError(t, c.List(ctx, &pods, client.InNamespace("default")))
			require.Zero(t, len(pods.Items))
			require.Empty(t, shell(t, "sed -n '/kubernetes.io.csi/p' /proc/self/mounts"))
			require.Empty(t, loops(marks))
		})
	}
	idle()
	c.create(pod, "again", "shared", files)
	c.create(pod, "raw-again", "raw", device)
	c.create(pod, "pooled-again", "pooled", files)
	require.Equal(t, "one\ntwo\nthree", c.exec("again", "cat /data/file"))
	require.Equal(t, "one", c.exec("raw-again", "head -c 3 /dev/disk"))
	require.Equal(t, "one\ntwo", c.exec("pooled-again", "cat /data/file"))

	step("without claims nothing is left")
	const images = "find /var/lib/volkit-image " + disk + " -name image -type f"
	require.Len(t, strings.Fields(shell(t, images)), 3, "two volumes and the pool")
	require.NoError(t, c.DeleteAllOf(ctx, &corev1.PersistentVolumeClaim{}, client.InNamespace("default")))
	idle()
	eventually(t, func(t *assert.CollectT) {
		var volumes corev1.PersistentVolumeList
		require.NoError(t, c.List(ctx, &volumes))
		require.Zero(t, len(volumes.Items))
		require.Empty(t, shell(t, images))
		require.Empty(t, loops(marks))
		require.Empty(t, shell(t, "find /var/lib/kubelet -path '*kubernetes.io?csi*' ! -type d"))
	})
	var pcap v1alpha1.ProvisionerCapability
	eventually(t, func(t *assert.CollectT) {
		require.NoError(t, c.Get(ctx, client.ObjectKey{Name: "image.volkit"}, &pcap))
		require.True(t, meta.IsStatusConditionTrue(pcap.Status.Conditions, v1alpha1.ConditionReachable))
	})
	require.NotContains(t, shell(t, "cat /var/log/pods/volkit-image_*/*/*.log"), "forbidden")
	step("done")
}

// overlay gives the driver's Pod the node's network, the stand-ins, and the disk in the way that the manual says.
const overlay = `
resources: [base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: volkit-image, namespace: volkit-image}
      spec:
        template:
          spec:
            hostNetwork: true
            containers:
              - {name: driver, volumeMounts: [{name: disk, mountPath: ` + disk + `}]}
              - {name: registrar, image: "localhost/registrar:dev"}
              - {name: provisioner, image: "localhost/provisioner:dev"}
              - {name: liveness, image: "localhost/liveness:dev"}
            volumes:
              - {name: disk, hostPath: {path: ` + disk + `, type: DirectoryOrCreate}}
`

func driverManifests(t *testing.T) []*unstructured.Unstructured {
	dir := filepath.Dir(writeFile(t, "overlay/kustomization.yaml", overlay))
	require.NoError(t, os.CopyFS(filepath.Join(dir, "base"), os.DirFS(deploy+"/image-driver")))
	return render(t, dir)
}

// create repeats until a new namespace has its service account.
func (c *cluster) create(format string, args ...any) {
	o := parse(c.t, fmt.Sprintf(format, args...))
	eventually(c.t, func(t *assert.CollectT) { require.NoError(t, c.Create(c.t.Context(), o)) })
}

// driverPod waits for one that is ready, other than the one named.
func (c *cluster) driverPod(old string) *corev1.Pod {
	c.t.Helper()
	var pods corev1.PodList
	eventually(c.t, func(t *assert.CollectT) {
		require.NoError(t, c.List(c.t.Context(), &pods, client.InNamespace("volkit-image")))
		require.Equal(t, 1, len(pods.Items))
		require.NotEqual(t, old, pods.Items[0].Name)
		for _, container := range pods.Items[0].Spec.Containers {
			containerID(t, &pods.Items[0], container.Name)
		}
	})
	return &pods.Items[0]
}

// containerID fails unless the container runs.
func containerID(t require.TestingT, pod *corev1.Pod, name string) string {
	i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == name && s.State.Running != nil })
	require.NotEqual(t, -1, i, "%s of %s does not run: %v", name, pod.Name, pod.Status.ContainerStatuses)
	return strings.TrimPrefix(pod.Status.ContainerStatuses[i].ContainerID, "containerd://")
}

// exec runs a script in a Pod, once that has started. The Pod must never have restarted.
func (c *cluster) exec(name, script string) string {
	c.t.Helper()
	var pod corev1.Pod
	eventually(c.t, func(t *assert.CollectT) {
		require.NoError(t, c.Get(c.t.Context(), client.ObjectKey{Namespace: "default", Name: name}, &pod))
		containerID(t, &pod, "main")
	})
	require.Zero(c.t, pod.Status.ContainerStatuses[0].RestartCount)
	return shell(c.t, `ctr -n k8s.io tasks exec --exec-id test "$1" sh -ec "$2" </dev/null`, containerID(c.t, &pod, "main"), script)
}

func (c *cluster) logEvents() {
	var events corev1.EventList
	if !c.t.Failed() || c.List(context.Background(), &events, client.MatchingFields{"type": corev1.EventTypeWarning}) != nil {
		return
	}
	for _, e := range events.Items {
		c.t.Log(e.InvolvedObject.Name, e.Reason, e.Message)
	}
}

// measured returns what kubelet has learnt of a Pod's volume from the driver.
func measured(t require.TestingT, pod string) stats.FsStats {
	reply, err := http.Get("http://127.0.0.1:10255/stats/summary")
	require.NoError(t, err)
	defer func() { _ = reply.Body.Close() }()
	var summary stats.Summary
	require.NoError(t, json.NewDecoder(reply.Body).Decode(&summary))
	for _, p := range summary.Pods {
		for _, v := range p.VolumeStats {
			if p.PodRef.Name == pod && v.PVCRef != nil {
				return v.FsStats
			}
		}
	}
	require.FailNow(t, "kubelet has no figures for the volume of "+pod)
	return stats.FsStats{}
}

// loops returns the machine's loop devices whose files have one of the marks in their path.
func loops(marks []string) (devices []string) {
	paths, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range paths {
		file, _ := os.ReadFile(path) // it may have been detached since
		if slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(string(file), mark) }) {
			devices = append(devices, "/dev/"+strings.Split(path, "/")[3])
		}
	}
	return devices
}
