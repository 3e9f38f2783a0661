package capability_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/registry"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/hostpath"
)

func Example() {
	ctx := context.Background()
	plugins := registry.New()
	if err := plugins.InitPlugins([]volume.VolumePlugin{hostpath.New()}, volume.VolumeHost{}); err != nil {
		log.Fatal(err)
	}

	catalog, err := capability.NewCatalog(plugins, capability.Classes{
		Storage: []capability.StorageClass{{Name: "host", Provisioner: "volkit/hostpath"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	answer, err := catalog.Can(ctx, "host", capability.Expand)
	if err != nil {
		log.Fatal(err) // no such class, or no such feature
	}
	fmt.Println(answer)

	answer, _ = catalog.Can(ctx, "host", capability.Create)
	fmt.Println(answer)
	fmt.Println(errors.Is(answer.Err(), errors.ErrUnsupported))
	// Output:
	// no: class "host" does not allow expansion: set allowVolumeExpansion: true on it, if its driver can expand
	// no: plugin "volkit/hostpath" does not offer create: use a plugin that does
	// true
}

func ExampleCatalog_Matching() {
	classes := capability.Classes{
		Storage: []capability.StorageClass{
			{Name: "fixed", Provisioner: "example.com/nfs"},
			{Name: "growing", Provisioner: "example.com/nfs", AllowVolumeExpansion: true},
		},
	}
	classes.Provisioners = []capability.Provisioner{{
		Name: "example.com/nfs",
		Features: map[capability.Feature]capability.Answer{
			capability.Expand:                  {Verdict: capability.Yes},
			capability.ReadWriteMany.Feature(): {Verdict: capability.Yes},
			capability.Block:                   {Verdict: capability.No, Reason: "it serves files"},
		},
	}}
	catalog, err := capability.NewCatalog(nil, classes)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(catalog.Matching(context.Background(), capability.Expand, capability.ReadWriteMany.Feature()))
	// Output: [growing] <nil>
}
