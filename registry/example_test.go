package registry_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/emptydir"
	"github.com/volkit/volkit/volume/hostpath"
)

func Example() {
	plugins := registry.New()
	if err := plugins.InitPlugins([]volume.VolumePlugin{emptydir.New(), hostpath.New()}, volume.VolumeHost{}); err != nil {
		log.Fatal(err)
	}

	p, err := plugins.FindPluginBySpec(&volume.Spec{Driver: "volkit/hostpath", Handle: "/srv"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.GetPluginName())

	_, err = plugins.FindPluginBySpec(&volume.Spec{Driver: "ebs.csi.aws.com"})
	fmt.Println(errors.Is(err, registry.ErrNoPluginMatched))
	// Output:
	// volkit/hostpath
	// true
}
