// Package testenv runs a real kube-apiserver and etcd, on loopback, for the tests of one package.
// The server has volkit's CRDs and enforces RBAC. It has no controllers, so nothing collects garbage.
package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/volkit/volkit/mount/mounttest"
)

var (
	once     sync.Once
	env      *envtest.Environment
	errStart error
)

// Main runs a package's tests, stops the server if one was started, and exits. Call it from TestMain.
func Main(m *testing.M) {
	// etcd 3.4 cannot serve streaming lists, and informers that ask for one stall.
	_ = os.Setenv("KUBE_FEATURE_WatchListClient", "false")
	code := m.Run()
	if env != nil {
		if err := env.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stopping the API server:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Start returns an administrator's config for the server, which it starts at the first call.
func Start(t testing.TB) *rest.Config {
	t.Helper()
	return rest.CopyConfig(Env(t).Config)
}

// Env is Start for a test that needs more of the server, such as other users.
// Only the call that starts the server can adjust it.
func Env(t testing.TB, adjust ...func(*envtest.APIServer)) *envtest.Environment {
	t.Helper()
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		mounttest.Skip(t, "needs kube-apiserver and etcd: run `micromamba create -p DIR -c conda-forge kubernetes-server=1.34 etcd`, "+
			"and set KUBEBUILDER_ASSETS to DIR/bin")
	}
	once.Do(func() {
		log.SetLogger(logr.Discard()) // only the first call counts, so a test may have set its own
		env = &envtest.Environment{
			UseExistingCluster:       new(false), // whatever the environment says
			CRDDirectoryPaths:        []string{crds()},
			ErrorIfCRDPathMissing:    true,
			CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
			ControlPlaneStartTimeout: 2 * time.Minute,
			ControlPlaneStopTimeout:  time.Minute,
		}
		env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
		for _, change := range adjust {
			change(env.ControlPlane.GetAPIServer())
		}
		_, errStart = env.Start()
	})
	require.NoError(t, errStart)
	return env
}

// InstallSnapshotCRDs adds SnapshotCRDs to the server. It may be repeated.
func InstallSnapshotCRDs(t testing.TB) {
	t.Helper()
	_, err := envtest.InstallCRDs(Start(t), envtest.CRDInstallOptions{CRDs: SnapshotCRDs(), MaxTime: time.Minute})
	require.NoError(t, err)
}

// SnapshotCRDs returns stand-ins for the external snapshotter's CRDs, with the same names and no validation.
func SnapshotCRDs() []*apiextensionsv1.CustomResourceDefinition {
	const single, group = "snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io"
	return []*apiextensionsv1.CustomResourceDefinition{
		crd(single, "v1", "VolumeSnapshotClass", "es", apiextensionsv1.ClusterScoped),
		crd(single, "v1", "VolumeSnapshotContent", "s", apiextensionsv1.ClusterScoped),
		crd(single, "v1", "VolumeSnapshot", "s", apiextensionsv1.NamespaceScoped),
		crd(group, "v1beta2", "VolumeGroupSnapshotClass", "es", apiextensionsv1.ClusterScoped),
	}
}

func crd(group, version, kind, ending string, scope apiextensionsv1.ResourceScope) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + ending
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{
			Name:        plural + "." + group,
			Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, a stand-in for tests"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: scope,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}

// crds finds the shipped definitions from a test's directory, which is at most two below the module's.
func crds() string {
	dir := filepath.Join("deploy", "crds")
	for range 2 {
		if _, err := os.Stat(dir); err != nil {
			dir = filepath.Join("..", dir)
		}
	}
	return dir
}
