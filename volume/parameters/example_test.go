package parameters_test

import (
	"context"
	"fmt"
	"log"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/parameters"
)

func Example() {
	class := capability.StorageClass{Name: "fast", Provisioner: "disk.example.com", Parameters: map[string]string{
		"tier":                      "ssd",
		"csi.storage.k8s.io/fstype": "xfs",
		"csi.storage.k8s.io/node-stage-secret-name":      "${pvc.name}-key",
		"csi.storage.k8s.io/node-stage-secret-namespace": "${pvc.namespace}",
	}}
	secrets := volume.StaticSecrets{{Namespace: "team", Name: "data-key"}: {"passphrase": "open sesame"}}

	parsed, err := parameters.ForVolume(class, parameters.Names{Object: "pvc-1", Name: "data", Namespace: "team"})
	if err != nil {
		log.Fatal(err)
	}
	secret, err := parameters.Resolve(context.Background(), secrets, parsed.Secrets.Stage)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(parsed.Parameters, parsed.FSType)
	fmt.Println(parsed.Secrets.Stage, secret, len(secret))
	// Output:
	// map[tier:ssd] xfs
	// team/data-key [redacted] 1
}
