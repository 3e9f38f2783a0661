package manifest_test

import (
	"fmt"
	"log"

	"github.com/volkit/volkit/volume/manifest"
)

func ExampleLoad() {
	set, err := manifest.Load("../../testdata/manifests")
	if err != nil {
		log.Fatal(err)
	}
	spec, err := set.Spec("shop/data") // a bound claim, or a PersistentVolume
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Driver, spec.Handle, set.Classes.Storage[0].Name)
	// Output: disk.example.com vol-0001 fast
}

func ExampleParse() {
	_, err := manifest.Parse(manifest.File{Name: "fast.yaml", Data: []byte(`apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: disk.example.com
allowVolumeExpension: true
`)})
	fmt.Println(err)
	// Output: fast.yaml:5: StorageClass "fast": allowVolumeExpension: unknown field: did you mean "allowVolumeExpansion"?
}
