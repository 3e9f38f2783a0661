package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/volkit/volkit/kube/internal/convert"
	"github.com/volkit/volkit/kube/internal/testenv"
)

// asProgram makes the test binary act as one of programs, which saves linking those too.
const asProgram = "VOLKIT_TEST_AS_PROGRAM"

var programs = map[string]func(){"volkit-kube": main}

func TestMain(m *testing.M) {
	if run, ok := programs[os.Getenv(asProgram)]; ok {
		run()
		return
	}
	testenv.Main(m)
}

func program(kubeconfig string, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=volkit-kube", "KUBECONFIG="+kubeconfig)
	return cmd
}

// cluster is the API server as its administrator sees it. It stands in for kubectl, kubelet and cert-manager.
type cluster struct {
	client.Client
	t        *testing.T
	config   *rest.Config
	serving  envtest.WebhookInstallOptions
	warnings sync.Map
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, config: testenv.Start(t), serving: envtest.WebhookInstallOptions{LocalServingHost: "127.0.0.1"}}
	c.config.WarningHandlerWithContext = c
	var err error
	c.Client, err = client.New(c.config, client.Options{Scheme: convert.Scheme(), FieldValidation: metav1.FieldValidationStrict})
	require.NoError(t, err)
	require.NoError(t, c.serving.PrepWithoutInstalling())
	t.Cleanup(func() { assert.NoError(t, c.serving.Cleanup()) })
	return c
}

func (c *cluster) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	c.warnings.Store(text, true)
}

func (c *cluster) webhookAddress() string {
	return fmt.Sprint("127.0.0.1:", c.serving.LocalServingPort)
}

func render(t *testing.T, dir string) (objects []*unstructured.Unstructured) {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	require.NoError(t, err)
	for _, r := range resources.Resources() {
		text, err := r.AsYAML()
		require.NoError(t, err)
		objects = append(objects, parse(t, string(text)))
	}
	return objects
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(text), o))
	return o
}

// apply leaves out cert-manager's objects, and points the webhooks at loopback.
func (c *cluster) apply(objects []*unstructured.Unstructured) {
	for _, o := range objects {
		if o.GroupVersionKind().Group == "cert-manager.io" {
			continue
		}
		hooks, _ := o.Object["webhooks"].([]any)
		for _, hook := range hooks {
			hook := hook.(map[string]any)
			path, _, _ := unstructured.NestedString(hook, "clientConfig", "service", "path")
			hook["clientConfig"] = map[string]any{"url": "https://" + c.webhookAddress() + path, "caBundle": c.serving.LocalServingCAData}
		}
		err := c.Apply(c.t.Context(), client.ApplyConfigurationFromUnstructured(o), client.FieldOwner("test"), client.ForceOwnership)
		require.NoError(c.t, err, "%s %s", o.GetKind(), o.GetName())
	}
}

// pod has the API server admit a Pod from a workload's template, under the namespace's Pod Security level.
func (c *cluster) pod(kind, namespace, name string) *corev1.Pod {
	workload := parse(c.t, "{apiVersion: apps/v1, kind: "+kind+"}")
	require.NoError(c.t, c.Get(c.t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, workload))
	template, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
	text, err := yaml.Marshal(template)
	require.NoError(c.t, err)
	pod := &corev1.Pod{}
	require.NoError(c.t, yaml.Unmarshal(text, pod))
	pod.Namespace, pod.GenerateName = namespace, name
	require.NoError(c.t, c.Create(c.t.Context(), pod))
	return pod
}

// kubeconfig writes one with a token of the Pod's service account.
func (c *cluster) kubeconfig(pod *corev1.Pod) string {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}}
	token := &authenticationv1.TokenRequest{}
	require.NoError(c.t, c.SubResource("token").Create(c.t.Context(), account, token))
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	require.NoError(c.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: c.config.Host, CertificateAuthorityData: c.config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token.Status.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path))
	return path
}

// process is a running container.
type process struct {
	ports map[string]string // addresses, by the port's name
	stop  func()
}

// run starts a Pod's last container, under the Pod's account, and waits for its probes.
// Its arguments change only so that its ports are on loopback, and its volumes are in dirs.
func (c *cluster) run(pod *corev1.Pod, dirs map[string]string) process {
	t, container, p := c.t, pod.Spec.Containers[len(pod.Spec.Containers)-1], process{ports: map[string]string{}}
	var changes, args []string
	for _, v := range container.Env {
		if v.ValueFrom != nil {
			require.Equal(t, "metadata.namespace", v.ValueFrom.FieldRef.FieldPath)
			v.Value = pod.Namespace
		}
		changes = append(changes, "$("+v.Name+")", v.Value)
	}
	for _, port := range container.Ports {
		if p.ports[port.Name] = c.webhookAddress(); port.Name != "https" {
			p.ports[port.Name] = freeAddress(t)
		}
		changes = append(changes, fmt.Sprint("=:", port.ContainerPort), "="+p.ports[port.Name])
	}
	for _, m := range container.VolumeMounts {
		changes = append(changes, "="+m.MountPath, "="+dirs[m.Name])
	}
	for _, arg := range container.Args {
		arg = strings.NewReplacer(changes...).Replace(arg)
		require.NotContains(t, arg, "=:", "an undeclared port would be open to the network")
		args = append(args, arg)
	}

	var log strings.Builder
	cmd := program(c.kubeconfig(pod), args...)
	cmd.Stderr = &log
	require.NoError(t, cmd.Start())
	p.stop = sync.OnceFunc(func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		assert.NoError(t, cmd.Wait(), args)
		assert.NotContains(t, log.String(), "forbidden", "its role lacks a right")
		if t.Failed() {
			t.Log(args, log.String())
		}
	})
	t.Cleanup(p.stop)
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		if probe != nil {
			serves(t, p.ports[probe.HTTPGet.Port.StrVal]+probe.HTTPGet.Path)
		}
	}
	return p
}

func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

func serves(t *testing.T, address string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		reply, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + address)
		require.NoError(t, err)
		require.NoError(t, reply.Body.Close())
		require.Equal(t, http.StatusOK, reply.StatusCode)
	})
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 50*time.Millisecond)
}
