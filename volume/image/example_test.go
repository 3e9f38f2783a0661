package image_test

import (
	"context"
	"fmt"
	"log"

	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

// Make a volume and take a snapshot of it. To mount the volume, give the plugin and the spec to a manager.
func Example() {
	ctx := context.Background()
	plugin := image.New()
	if err := plugin.Init(volume.VolumeHost{Dir: "/var/lib/myagent/images"}); err != nil {
		log.Fatal(err)
	}

	spec := image.Spec("", image.Options{})
	spec.Capacity = 10 << 30
	made, err := plugin.CreateVolume(ctx, volume.CreateVolumeRequest{Name: "data", Spec: spec})
	if err != nil {
		log.Fatal(err)
	}
	spec.Handle = made.Handle

	snapshot, err := plugin.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Name: "nightly", Spec: spec})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(snapshot.ID)
}

func ExampleSpec() {
	spec := image.Spec("", image.Options{FSType: "vfat"})
	_, err := image.New().Describe(spec)
	fmt.Println(err)
	// Output: invalid request: the filesystem type must be xfs, ext4 or empty, not "vfat"
}
