package kube

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/kube/internal/mirror"
)

// NewCatalog returns a catalog of the cluster's classes once it has read them, and keeps it current until ctx ends.
// Queries cost no request, and the controller need not run. If the API server goes away, the last state stands.
//
// Drivers answer through the ProvisionerCapabilities of their sidecars. One that has none, or was not reached
// for 30 minutes, is unreachable. An object that cannot be read is left out. A kind that the cluster lacks
// counts as empty, and is picked up within seconds of appearing.
//
// It needs the rights to list and watch storageclasses, volumeattributesclasses, volumesnapshotclasses,
// volumegroupsnapshotclasses and provisionercapabilities.
func NewCatalog(ctx context.Context, config *rest.Config) (*capability.Catalog, error) {
	m, err := mirror.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	return m.Catalog, nil
}
