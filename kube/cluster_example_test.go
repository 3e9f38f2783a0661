package kube_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube"
	"github.com/volkit/volkit/manager"
)

func ExampleNewCatalog() {
	ctx := context.Background()
	catalog, err := kube.NewCatalog(ctx, config.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	for _, class := range catalog.Tables(ctx) {
		fmt.Println(class.Name, class.Features[capability.Snapshot])
	}
}

func ExampleNewSecretResolver() {
	secrets, err := kube.NewSecretResolver(config.GetConfigOrDie())
	if err != nil {
		log.Fatal(err)
	}
	m, err := manager.Open(manager.Config{Root: "/var/lib/my-agent", Secrets: secrets})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = m.Close() }()
}

func ExampleVolumeSpec() {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-1"}
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany, corev1.ReadWriteOnce}

	spec, err := kube.VolumeSpec(pv)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Driver, spec.Handle, spec.AccessMode)
	// Output: ebs.csi.aws.com vol-1 ReadWriteOnce
}
